import type { JSX } from "preact";

import { count, counted, percent, score } from "../parts/format.js";
import type { Comparison } from "../service/api.js";

const LARGEST_SHOWN = 8;

type Measure = "pass rate" | "mean score";

export function ComparisonCard({ comparison, of }: { comparison: Comparison; of: Measure }): JSX.Element {
  const { differing, pValue, tasks } = comparison;
  const gains = differing.filter((task) => task.second > task.first).length;
  const figure = of === "pass rate" ? percent : score;
  return (
    <section
      class={`card stack accent ${comparison.significant ? "info" : "quiet"}`}
      aria-label={`Comparison of ${of}s`}
    >
      <h2 class="verdict">{verdict(comparison, of)}</h2>
      {pValue !== undefined && differing.length > 0 && (
        <>
          <p>
            Of {counted(tasks, "task")} in both, B does better on {count(gains)} and worse on{" "}
            {count(differing.length - gains)}.{" "}
            <span class="faint">
              By a paired permutation test, {pValue < 0.001 ? "p < 0.001" : `p = ${pValue.toFixed(3)}`}; under
              0.05 counts as more than chance.
            </span>
          </p>
          <div>
            <div class="difference heading">
              <span>{differing.length > LARGEST_SHOWN ? "Tasks that differ most" : "Tasks that differ"}</span>
              <span>A</span>
              <span>B</span>
              <span>Change</span>
            </div>
            {differing.slice(0, LARGEST_SHOWN).map(({ taskId, first, second }) => (
              <div key={taskId} class="difference">
                <bdi class="clipped">{taskId}</bdi>
                <span>{figure(first)}</span>
                <span>{figure(second)}</span>
                <b class={second > first ? "good" : "bad"}>
                  {second > first ? "+" : "−"}
                  {gap(second - first, of)}
                </b>
              </div>
            ))}
          </div>
        </>
      )}
    </section>
  );
}

function gap(difference: number, of: Measure): string {
  return of === "pass rate" ? (Math.abs(difference) * 100).toFixed(1) : score(Math.abs(difference));
}

function verdict({ difference, differing, significant }: Comparison, of: Measure): string {
  if (difference === undefined) {
    return "No task has a checked run in both batches, so they cannot be compared.";
  }
  if (differing.length === 0) {
    return `A and B have the same ${of} on every task.`;
  }
  const size = gap(difference, of);
  const finding =
    Number(size) === 0
      ? `A and B have the same ${of}, though not on every task.`
      : `B's ${of} is ${size}${of === "pass rate" ? " points" : ""} ${difference > 0 ? "higher" : "lower"} than A's.`;
  return `${finding} ${significant ? "That is more than chance." : "That could be chance."}`;
}
