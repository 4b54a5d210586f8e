import { SearchX, SquareTerminal } from "lucide-preact";
import type { JSX } from "preact";
import { Link } from "wouter-preact";

import { Pager } from "../parts/filter.js";
import { count, dollars, duration, firstLine } from "../parts/format.js";
import { useQuery } from "../parts/query.js";
import { useListShortcuts } from "../parts/shortcut.js";
import { Empty, WhenLoaded } from "../parts/states.js";
import { Time } from "../parts/time.js";
import { useTitle } from "../parts/title.js";
import type { Run } from "../service/api.js";
import { agent } from "../service/client.js";
import { usePolled } from "../service/polling.js";
import { Filters, listRequest } from "./filters.js";
import { StartButton } from "./start-dialog.js";
import { CheckBadge, StatusBadge } from "./status.js";

const POLL_MS = 1500;
const LABELS_SHOWN = 3;

export function RunsPage(): JSX.Element {
  useTitle("Runs");
  useListShortcuts("[data-run] a");
  const query = useQuery();
  const polled = usePolled(
    query.toString(),
    (options) => agent.listRuns(listRequest(query), options),
    POLL_MS,
  );
  return (
    <div class="page">
      <div class="page-head">
        <h1>Runs</h1>
        <StartButton />
      </div>
      <Filters />
      <WhenLoaded polled={polled} what="the runs">
        {({ runs, nextPageToken }) => (
          <>
            {runs.length > 0 ? <RunTable runs={runs} /> : <NoRuns isFiltered={query.size > 0} />}
            <Pager nextPageToken={nextPageToken} />
          </>
        )}
      </WhenLoaded>
    </div>
  );
}

function NoRuns({ isFiltered }: { isFiltered: boolean }): JSX.Element {
  return isFiltered ? (
    <Empty icon={SearchX} title="No run matches">
      <p>A search finds whole words, in the order that you give them.</p>
      <Link class="button" href="/runs">
        Clear the filters
      </Link>
    </Empty>
  ) : (
    <Empty icon={SquareTerminal} title="No runs yet">
      <p>
        A run appears as soon as it starts, whether from here or with <code>deckhand run</code>.
      </p>
    </Empty>
  );
}

function RunTable({ runs }: { runs: Run[] }): JSX.Element {
  return (
    <table class="list run-list" aria-label="Runs">
      <thead>
        <tr>
          <th class="main">Task</th>
          <th>State</th>
          <th class="figure">Steps</th>
          <th class="figure wide">Time</th>
          <th class="figure wide">Cost</th>
          <th class="figure">Started</th>
        </tr>
      </thead>
      <tbody>
        {runs.map((run) => (
          <RunRow key={run.runId} run={run} />
        ))}
      </tbody>
    </table>
  );
}

function RunRow({ run }: { run: Run }): JSX.Element {
  const labels = Object.entries(run.labels).toSorted().slice(0, LABELS_SHOWN);
  return (
    <tr data-run={run.runId}>
      <td class="main">
        <Link class="row-link clipped" href={`/runs/${run.runId}`}>
          <bdi>{firstLine(run.task) || run.runId}</bdi>
        </Link>
        <p class="faint clipped origin-line">
          <code>{run.runId}</code>
          <span>{run.model}</span>
          <span>{run.startedBy}</span>
          {labels.map(([name, value]) => (
            <bdi key={name} class="label wide">
              {name}={value}
            </bdi>
          ))}
        </p>
      </td>
      <td>
        <span class="badges">
          <StatusBadge run={run} />
          <CheckBadge run={run} />
        </span>
      </td>
      <td class="figure steps-used">{count(run.stepsUsed)}</td>
      <td class="figure wide">{duration(run.activeSeconds)}</td>
      <td class="figure wide">{run.usage?.costUsd === undefined ? "–" : dollars(run.usage.costUsd)}</td>
      <td class="figure faint">
        <Time at={run.createdAt} />
      </td>
    </tr>
  );
}
