/** Tasks by attempts. Each mark leads to its run. A large grid is shown a page at a time. */

import type { JSX } from "preact";
import { useMemo } from "preact/hooks";
import { Link } from "wouter-preact";

import { ChoiceFilter, TextFilter } from "../parts/filter.js";
import { count, counted, duration, score } from "../parts/format.js";
import { useQuery, withQuery } from "../parts/query.js";
import { type AttemptResult, type BatchReport, Grade } from "../service/api.js";
import { letter } from "./name.js";
import { differs, hasGrade, tally, type TaskRow, taskRows } from "./rows.js";

const MAX_PAGE_TASKS = 100;
const MAX_PAGE_MARKS = 2000;

/** The sign tells it without colour. */
const MARKS: Record<Grade, { style: string; sign: string; name: string }> = {
  [Grade.PASSED]: { style: "passed", sign: "✓", name: "passed" },
  [Grade.FAILED]: { style: "failed", sign: "✗", name: "failed" },
  [Grade.NOT_SCORED]: { style: "not_scored", sign: "?", name: "not scored" },
  [Grade.UNCHECKED]: { style: "unchecked", sign: "○", name: "no check" },
  [Grade.UNSPECIFIED]: { style: "running", sign: "…", name: "running" },
};
const NOT_STARTED = { style: "not_started", sign: "·", name: "not started" };

const VIEWS: [value: string, name: string, isShown: (row: TaskRow) => boolean][] = [
  ["", "All tasks", () => true],
  ["failed", "With a failure", (row) => hasGrade(row, Grade.FAILED)],
  ["not_scored", "Not scored", (row) => hasGrade(row, Grade.NOT_SCORED)],
  ["running", "Running", (row) => hasGrade(row, Grade.UNSPECIFIED)],
  ["differ", "That differ", differs],
];

export function Grid({ batches }: { batches: BatchReport[] }): JSX.Element {
  const query = useQuery();
  const all = useMemo(() => taskRows(batches), [batches]);
  const isPair = batches.length > 1;
  const views = VIEWS.filter(([value]) => isPair || value !== "differ");
  const isShown = views.find(([value]) => value === query.get("show"))?.[2] ?? (() => true);
  const sought = query.get("task")?.trim().toLowerCase() ?? "";
  const rows = all.filter((row) => isShown(row) && row.taskId.toLowerCase().includes(sought));

  const marksInRow = batches.reduce((sum, batch) => sum + batch.attempts, 0);
  const pageSize = Math.max(1, Math.min(MAX_PAGE_TASKS, Math.floor(MAX_PAGE_MARKS / marksInRow)));
  const pages = Math.ceil(rows.length / pageSize);
  const page = Math.max(1, Math.min(Math.floor(Number(query.get("page"))) || 1, pages));
  const start = (page - 1) * pageSize;

  return (
    <section class="task-grid" aria-label="Tasks">
      <div class="toolbar">
        <h2>Tasks</h2>
        <TextFilter name="task" label="Find a task" />
        <ChoiceFilter name="show" label="Show" choices={views.map(([value, name]) => [value, name])} />
      </div>
      <p class="row faint">
        {[...Object.values(MARKS), NOT_STARTED].map(({ style, sign, name }) => (
          <span key={style} class="number">
            <i class={`mark ${style}`} aria-hidden="true">
              {sign}
            </i>{" "}
            {name}
          </span>
        ))}
      </p>
      <table class={isPair ? "list attempts pair" : "list attempts"} aria-label="Tasks by attempts">
        <thead>
          <tr>
            <th>Task</th>
            {batches.map((_, index) => (
              <th key={index}>{isPair ? `${letter(index)}'s attempts` : "Attempts"}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.slice(start, start + pageSize).map(({ taskId, cells }) => (
            <tr key={taskId}>
              <th scope="row">
                <bdi class="name">{taskId}</bdi>
              </th>
              {batches.map((batch, index) => (
                <td key={index} data-letter={letter(index)}>
                  <Attempts taskId={taskId} planned={batch.attempts} attempts={cells[index]} />
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length === 0 && <p class="faint">No task matches.</p>}
      {pages > 1 && (
        <nav class="buttons last" aria-label="Pages of tasks">
          <span class="faint number">
            {count(start + 1)} to {count(Math.min(start + pageSize, rows.length))} of {count(rows.length)}
          </span>
          {page > 1 && (
            <Link class="button" href={withQuery({ page: String(page - 1) })}>
              Previous
            </Link>
          )}
          {page < pages && (
            <Link class="button" href={withQuery({ page: String(page + 1) })}>
              Next
            </Link>
          )}
        </nav>
      )}
    </section>
  );
}

interface AttemptsProps {
  taskId: string;
  planned: number;
  attempts?: AttemptResult[];
}

function Attempts({ taskId, planned, attempts }: AttemptsProps): JSX.Element {
  if (attempts === undefined) {
    return <span class="faint">not in this batch</span>;
  }
  const byNumber = new Map(attempts.map((result) => [result.attempt, result]));
  const { passed, checked } = tally(attempts);
  return (
    <div class="cell">
      <span class="marks">
        {Array.from({ length: Math.min(planned, MAX_PAGE_MARKS) }, (_, index) => (
          <Mark key={index} taskId={taskId} result={byNumber.get(index + 1)} />
        ))}
        {planned > MAX_PAGE_MARKS && <small>and {count(planned - MAX_PAGE_MARKS)} more</small>}
      </span>
      <span class="tally">{checked > 0 && `${passed}/${checked}`}</span>
    </div>
  );
}

function Mark({ taskId, result }: { taskId: string; result?: AttemptResult }): JSX.Element {
  if (result === undefined) {
    return (
      <i class={`mark ${NOT_STARTED.style}`} role="img" aria-label={NOT_STARTED.name}>
        {NOT_STARTED.sign}
      </i>
    );
  }
  const { style, sign, name } = MARKS[result.grade];
  const facts = [
    name,
    result.score === undefined ? "" : `score ${score(result.score)}`,
    result.reason.replaceAll("_", " "),
    counted(result.stepsUsed, "step"),
    duration(result.activeSeconds),
  ];
  return (
    <Link
      class={`mark ${style}`}
      href={`/runs/${result.runId}`}
      aria-label={`${taskId}, attempt ${result.attempt}: ${name}`}
      title={facts.filter((fact) => fact !== "").join(", ")}
    >
      {sign}
    </Link>
  );
}
