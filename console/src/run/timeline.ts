/** A run's events in brief, gathered into steps, and laid out as the rows of a list. It only ever grows. */

import type { Event, Observation, Reply } from "../service/api.js";
import { type Milestone, milestoneOf } from "./milestones.js";

export const STEP_ROW_PX = 58;
export const MILESTONE_ROW_PX = 30;

/** A reply and all that follows it, up to the next. Step 0 is what comes before the first reply. */
export interface Step {
  number: number;
  firstCursor: bigint;
  lastCursor: bigint;
  /** Where its row begins. */
  top: number;
  reply?: Reply;
  observation?: Observation;
  /** The event at which the terminal shows the step's result. */
  resultCursor: bigint;
  /** How long the run had been running when the model replied. */
  repliedAt: number;
  /** From the reply to the observation. */
  terminalSeconds?: number;
}

export interface Row {
  top: number;
  step: Step;
  /** Unset in the step's own row. */
  milestone?: Milestone;
}

export class Timeline {
  /** By number. */
  readonly steps: Step[] = [];
  readonly rows: Row[] = [];
  height = 0;

  add(event: Event): void {
    const { kind, cursor } = event;
    let step = this.steps.at(-1);
    if (step !== undefined && cursor <= step.lastCursor) {
      return;
    }
    if (step === undefined || kind.case === "reply") {
      step = this.#begin(event);
    }
    step.lastCursor = cursor;
    if (step.observation === undefined) {
      step.resultCursor = cursor;
    }
    if (kind.case === "observation") {
      step.observation = kind.value;
      step.terminalSeconds = Math.max(0, event.activeSeconds - step.repliedAt);
    }
    const milestone = milestoneOf(event);
    if (milestone) {
      this.rows.push({ top: this.height, step, milestone });
      this.height += MILESTONE_ROW_PX;
    }
  }

  /** The rows that lie between two heights, wholly or in part. */
  between(top: number, bottom: number): Row[] {
    return this.rows.slice(Math.max(0, this.#rowsAbove(top) - 1), this.#rowsAbove(bottom));
  }

  #rowsAbove(height: number): number {
    let low = 0;
    let high = this.rows.length;
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((this.rows[middle]?.top ?? Infinity) < height) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  #begin({ kind, cursor, activeSeconds }: Event): Step {
    const step: Step = {
      number: this.steps.length,
      firstCursor: cursor,
      lastCursor: cursor,
      resultCursor: cursor,
      top: this.height,
      reply: kind.case === "reply" ? kind.value : undefined,
      repliedAt: activeSeconds,
    };
    this.steps.push(step);
    this.rows.push({ top: this.height, step });
    this.height += STEP_ROW_PX;
    return step;
  }
}

export function stepPath(runId: string, step: number): string {
  return `/runs/${runId}/steps/${step}`;
}
