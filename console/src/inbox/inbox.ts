/** The runs that need a person. The frame polls for them, since their count is on every page. */

import type { CallOptions } from "@connectrpc/connect";
import { createContext } from "preact";

import { Grade, type ListRunsResponse, type Run, RunOutcome } from "../service/api.js";
import { agent } from "../service/client.js";
import { type Polled, usePolled } from "../service/polling.js";
import { type Need, needOf } from "./needs.js";

const PAGE_SIZE = 100;
const SHOWN_POLL_MS = 1500;
const COUNT_POLL_MS = 5000;
/** The title's count matters most in a tab that nobody looks at. */
const HIDDEN_POLL_MS = 20_000;

export interface Inbox {
  /** The oldest first, so that a new one moves no button from under the pointer. */
  needs: { need: Need; run: Run }[];
  /** There are older ones than these. */
  hasMore: boolean;
}

export const InboxContext = createContext<Polled<Inbox>>({ refresh: () => undefined });

export function useInboxPolling(isShown: boolean): Polled<Inbox> {
  return usePolled("inbox", loadInbox, isShown ? SHOWN_POLL_MS : COUNT_POLL_MS, HIDDEN_POLL_MS);
}

async function loadInbox(options: CallOptions): Promise<Inbox> {
  const list = (runOutcome: RunOutcome, grade?: Grade): Promise<ListRunsResponse> =>
    agent.listRuns(
      { runOutcome, pageSize: PAGE_SIZE, filter: grade === undefined ? undefined : { grade } },
      options,
    );
  const isCut = (page: ListRunsResponse): boolean => page.nextPageToken !== "";

  const approvals = await list(RunOutcome.AWAITING_CONFIRM);
  const incomplete = await list(RunOutcome.INCOMPLETE);
  // A batch's scored attempts can fill the page, and must not hide the runs behind them.
  const unscored: ListRunsResponse[] = [];
  if (isCut(incomplete)) {
    unscored.push(await list(RunOutcome.INCOMPLETE, Grade.NOT_SCORED));
    unscored.push(await list(RunOutcome.INCOMPLETE, Grade.UNCHECKED));
  }

  const listed = [approvals, incomplete, ...unscored].flatMap((page) => page.runs.toReversed());
  const runs = [...new Map(listed.map((run) => [run.runId, run])).values()];
  const needs = runs
    .toSorted((first, second) => Date.parse(first.createdAt) - Date.parse(second.createdAt))
    .flatMap((run) => {
      const need = needOf(run);
      return need === undefined ? [] : [{ need, run }];
    });
  return { needs, hasMore: [approvals, ...unscored].some(isCut) };
}
