import { Grid3x3 } from "lucide-preact";
import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { Link } from "wouter-preact";

import { Pager } from "../parts/filter.js";
import { counted } from "../parts/format.js";
import { useQuery } from "../parts/query.js";
import { useListShortcuts } from "../parts/shortcut.js";
import { Empty, WhenLoaded } from "../parts/states.js";
import { Time } from "../parts/time.js";
import { useTitle } from "../parts/title.js";
import type { Batch } from "../service/api.js";
import { agent } from "../service/client.js";
import { usePolled } from "../service/polling.js";
import { batchName } from "./name.js";

const POLL_MS = 3000;

export function BatchesPage(): JSX.Element {
  useTitle("Batches");
  useListShortcuts("[data-batch] a");
  const pageToken = useQuery().get("page") ?? "";
  const polled = usePolled(pageToken, (options) => agent.listBatches({ pageToken }, options), POLL_MS);
  const [chosen, setChosen] = useState<string[]>([]);
  const toggle = (id: string): void =>
    setChosen(chosen.includes(id) ? chosen.filter((other) => other !== id) : [...chosen, id].slice(-2));
  const [first, second] = chosen;

  return (
    <div class="page">
      <div class="page-head">
        <h1>Batches</h1>
        {first !== undefined && second !== undefined ? (
          <Link class="button primary" href={`/batches/${first}?with=${second}`}>
            Compare
          </Link>
        ) : (
          (polled.value?.batches.length ?? 0) > 1 && <p class="faint">Choose two to compare them.</p>
        )}
      </div>
      <WhenLoaded polled={polled} what="the batches">
        {({ batches, nextPageToken }) => (
          <>
            {batches.length > 0 ? (
              <BatchTable batches={batches} chosen={chosen} toggle={toggle} />
            ) : (
              <Empty icon={Grid3x3} title="No batches yet">
                <p>
                  <code>deckhand batch tasks.jsonl</code> runs many tasks, and its grid fills here as they
                  end.
                </p>
              </Empty>
            )}
            <Pager nextPageToken={nextPageToken} />
          </>
        )}
      </WhenLoaded>
    </div>
  );
}

interface BatchTableProps {
  batches: Batch[];
  chosen: string[];
  toggle: (id: string) => void;
}

function BatchTable({ batches, chosen, toggle }: BatchTableProps): JSX.Element {
  return (
    <table class="list batch-list" aria-label="Batches">
      <thead>
        <tr>
          <th>
            <span class="unseen">Compare</span>
          </th>
          <th class="main">Batch</th>
          <th class="figure wide">Each task</th>
          <th class="figure">Opened</th>
        </tr>
      </thead>
      <tbody>
        {batches.map((batch) => (
          <tr key={batch.batchId} data-batch={batch.batchId}>
            <td>
              <input
                type="checkbox"
                aria-label={`Compare ${batchName(batch)} on ${batch.model}`}
                checked={chosen.includes(batch.batchId)}
                onChange={() => toggle(batch.batchId)}
              />
            </td>
            <td class="main">
              <Link class="row-link clipped" href={`/batches/${batch.batchId}`}>
                <bdi>{batchName(batch)}</bdi>
              </Link>
              <p class="faint clipped origin-line">
                <span>{batch.model}</span>
                <span>{batch.openedBy}</span>
                <code>{batch.batchId}</code>
              </p>
            </td>
            <td class="figure wide">{counted(batch.attempts, "attempt")}</td>
            <td class="figure faint">
              <Time at={batch.openedAt} />
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
