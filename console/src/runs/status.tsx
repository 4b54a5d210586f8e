/** A run's state in a word, with a sign that tells it without colour. */

import {
  Ban,
  CircleCheck,
  CirclePause,
  CircleX,
  Clock,
  Keyboard,
  LoaderCircle,
  type LucideIcon,
  ShieldAlert,
} from "lucide-preact";
import type { JSX } from "preact";

import { score } from "../parts/format.js";
import { IncompleteReason, type Run, RunOutcome, RunState } from "../service/api.js";

export type Tone = "good" | "bad" | "warn" | "quiet" | "info";

interface Status {
  name: string;
  tone: Tone;
  icon: LucideIcon;
}

export const INCOMPLETE_NAMES: Partial<Record<IncompleteReason, string>> = {
  [IncompleteReason.MAX_STEPS]: "Out of steps",
  [IncompleteReason.CONTEXT_BUDGET]: "Out of context",
  [IncompleteReason.TOOL_TIMEOUT]: "Command timed out",
  [IncompleteReason.LLM_TIMEOUT]: "Model timed out",
  [IncompleteReason.CONNECTION_LOST]: "Connection lost",
  [IncompleteReason.SAFETY_ABORT]: "Forbidden",
  [IncompleteReason.MAX_COST]: "Out of dollars",
  [IncompleteReason.MAX_TOTAL_TOKENS]: "Out of tokens",
  [IncompleteReason.MAX_TIME]: "Out of time",
  [IncompleteReason.LLM_UNAVAILABLE]: "Model unavailable",
  [IncompleteReason.MAX_BATCH_COST]: "Batch's cap spent",
  [IncompleteReason.MAX_TEAM_COST]: "Team's quota spent",
};

export function statusOf(run: Run): Status {
  if (run.takenOverBy !== "") {
    return { name: "Taken over", tone: "info", icon: Keyboard };
  }
  switch (run.runOutcome) {
    case RunOutcome.COMPLETED:
      return { name: "Completed", tone: "good", icon: CircleCheck };
    case RunOutcome.FAILED:
      return { name: "Failed", tone: "bad", icon: CircleX };
    case RunOutcome.INCOMPLETE:
      return {
        name: INCOMPLETE_NAMES[run.incompleteReason] ?? "Incomplete",
        tone: "warn",
        icon: CirclePause,
      };
    case RunOutcome.AWAITING_CONFIRM:
      return { name: "Awaits approval", tone: "warn", icon: ShieldAlert };
    case RunOutcome.CANCELLED:
      return { name: "Cancelled", tone: "quiet", icon: Ban };
    default:
      return run.state === RunState.QUEUED
        ? { name: "Queued", tone: "quiet", icon: Clock }
        : { name: "Running", tone: "info", icon: LoaderCircle };
  }
}

export function StatusBadge({ run }: { run: Run }): JSX.Element {
  const { name, tone, icon: Icon } = statusOf(run);
  return (
    <span class={`badge status ${tone}`}>
      <Icon />
      {name}
    </span>
  );
}

export function CheckBadge({ run }: { run: Run }): JSX.Element | null {
  if (run.checkPassed === undefined) {
    return null;
  }
  return (
    <span class={run.checkPassed ? "badge good" : "badge bad"}>
      {run.checkPassed ? "Check passed" : "Check failed"}
      {run.score !== undefined && ` · ${score(run.score)}`}
    </span>
  );
}
