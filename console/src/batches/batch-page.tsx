/** One batch as it fills, or two side by side. */

import type { JSX } from "preact";
import { Link } from "wouter-preact";

import { ChoiceFilter } from "../parts/filter.js";
import { counted } from "../parts/format.js";
import { useQuery } from "../parts/query.js";
import { Warnings, WhenLoaded } from "../parts/states.js";
import { useTitle } from "../parts/title.js";
import type { BatchReport } from "../service/api.js";
import { agent } from "../service/client.js";
import { useLoaded } from "../service/loading.js";
import { usePolled } from "../service/polling.js";
import { ComparisonCard } from "./comparison.js";
import { Figures } from "./figures.js";
import { Grid } from "./grid.js";
import { batchName, letter } from "./name.js";

const POLL_MS = 1500;

export function BatchPage({ id }: { id: string }): JSX.Element {
  const other = useQuery().get("with") ?? "";
  const polled = usePolled(other, (options) => agent.reportBatch({ batch: id, other }, options), POLL_MS);
  const title = [...new Set(polled.value?.batches.map(batchName))].join(" and ") || "Batch";
  useTitle(title);
  return (
    <div class="page">
      <div class="page-head">
        <h1 class="clipped">
          <bdi>{title}</bdi>
        </h1>
        <CompareWith id={polled.value?.batches[0]?.batchId ?? id} />
      </div>
      <WhenLoaded polled={polled} what="the batch">
        {({ batches, comparison, scoreComparison, warnings }) => (
          <>
            <div>
              {batches.map((batch, index) => (
                <Origin key={index} batch={batch} letter={comparison && letter(index)} />
              ))}
            </div>
            {comparison && <ComparisonCard comparison={comparison} of="pass rate" />}
            {scoreComparison && <ComparisonCard comparison={scoreComparison} of="mean score" />}
            <Warnings warnings={warnings} />
            <div class="columns">
              {batches.map((batch, index) => (
                <Figures key={index} batch={batch} letter={comparison && letter(index)} />
              ))}
            </div>
            <Grid batches={batches} />
          </>
        )}
      </WhenLoaded>
    </div>
  );
}

function CompareWith({ id }: { id: string }): JSX.Element | null {
  const { value } = useLoaded("batches", (options) => agent.listBatches({ pageSize: 200 }, options));
  const others = value?.batches.filter((batch) => batch.batchId !== id) ?? [];
  if (others.length === 0) {
    return null;
  }
  const choices = others.map((batch): [string, string] => [
    batch.batchId,
    `${batchName(batch)} on ${batch.model}`,
  ]);
  return <ChoiceFilter name="with" label="Compare with" choices={[["", "Compare with…"], ...choices]} />;
}

function Origin({ batch, letter }: { batch: BatchReport; letter?: string }): JSX.Element {
  const left = (batch.summary?.running ?? 0) + (batch.summary?.notStarted ?? 0);
  return (
    <p class="row faint origin">
      {letter && <b class="letter">{letter}</b>}
      <b>{batch.model}</b>
      {letter && <bdi>{batchName(batch)}</bdi>}
      <span>
        {counted(batch.tasks.length, "task")} × {counted(batch.attempts, "attempt")}
      </span>
      <code class="copy">{batch.batchId}</code>
      <Link class="link" href={`/runs?batch=${batch.batchId}`}>
        its runs
      </Link>
      {left > 0 && <span class="badge info">{counted(left, "attempt")} to go</span>}
    </p>
  );
}
