/** The events between steps that a reader should see, each in a line. */

import { counted } from "../parts/format.js";
import { INCOMPLETE_NAMES, type Tone } from "../runs/status.js";
import { Decision, type Event } from "../service/api.js";

export interface Milestone {
  text: string;
  tone: Tone;
}

export function milestoneOf({ kind }: Event): Milestone | undefined {
  switch (kind.case) {
    case "decided":
      return kind.value.decision === Decision.DENY
        ? { text: `${kind.value.by} denied the commands`, tone: "bad" }
        : { text: `${kind.value.by} approved the commands`, tone: "good" };
    case "resumed":
      return { text: `${kind.value.by} resumed the run`, tone: "quiet" };
    case "takenOver":
      return { text: `${kind.value.by} took over`, tone: "info" };
    case "handedBack":
      return {
        text: `${kind.value.by} handed back${kind.value.typed ? "" : ", having typed nothing"}`,
        tone: "info",
      };
    case "note":
      return kind.value.fromUser ? { text: "The model was given a message", tone: "info" } : undefined;
    case "compacted":
      return { text: `Summarised ${counted(kind.value.steps, "step")}`, tone: "quiet" };
    case "checked":
      return kind.value.passed
        ? { text: "The check passed", tone: "good" }
        : { text: "The check failed", tone: "bad" };
    case "warned":
      return { text: `Warning: ${kind.value.text}`, tone: "warn" };
    case "completed":
      return { text: "Completed", tone: "good" };
    case "failed":
      return { text: "Failed", tone: "bad" };
    case "incomplete":
      return { text: INCOMPLETE_NAMES[kind.value.incompleteReason] ?? "Incomplete", tone: "warn" };
    case "awaitingConfirm":
      return { text: "Held for approval", tone: "warn" };
    case "cancelled":
      return {
        text: kind.value.by === "" ? "Cancelled" : `${kind.value.by} cancelled the run`,
        tone: "quiet",
      };
    default:
      return undefined;
  }
}
