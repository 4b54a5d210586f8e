/** The grid's rows: each task, with its attempts in each batch. */

import { type AttemptResult, type BatchReport, Grade } from "../service/api.js";

export interface TaskRow {
  taskId: string;
  /** One for each batch; undefined where the batch lacks the task. */
  cells: (AttemptResult[] | undefined)[];
}

export function taskRows(batches: BatchReport[]): TaskRow[] {
  const byTask = batches.map((batch) => new Map(batch.tasks.map((task) => [task.taskId, task.attempts])));
  const ids = new Set(byTask.flatMap((tasks) => [...tasks.keys()]));
  return [...ids].map((taskId) => ({ taskId, cells: byTask.map((tasks) => tasks.get(taskId)) }));
}

export function tally(attempts: AttemptResult[]): { passed: number; checked: number } {
  const passed = attempts.filter(({ grade }) => grade === Grade.PASSED).length;
  return { passed, checked: passed + attempts.filter(({ grade }) => grade === Grade.FAILED).length };
}

export function hasGrade(row: TaskRow, grade: Grade): boolean {
  return row.cells.some((attempts) => attempts?.some((attempt) => attempt.grade === grade));
}

export function differs(row: TaskRow): boolean {
  const [first, second] = row.cells.map((attempts) => tally(attempts ?? []));
  return (
    first !== undefined &&
    second !== undefined &&
    first.passed * second.checked !== second.passed * first.checked
  );
}
