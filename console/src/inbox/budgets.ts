/** The budgets that a run can spend, each in the unit that a person types. */

import { count, counted, dollars, duration } from "../parts/format.js";
import { type Budgets, IncompleteReason, type Run } from "../service/api.js";

export type BudgetSettings = Pick<Budgets, "maxSteps" | "maxTotalTokens" | "maxCost" | "maxTimeSeconds">;

export interface Budget {
  reason: IncompleteReason;
  label: string;
  isWhole: boolean;
  read: (budgets?: Budgets) => number | undefined;
  used: (run: Run) => number;
  setting: (amount: number) => BudgetSettings;
  describe: (amount: number) => string;
}

export const BUDGETS: Budget[] = [
  {
    reason: IncompleteReason.MAX_STEPS,
    label: "Max steps",
    isWhole: true,
    read: (budgets) => budgets?.maxSteps,
    used: (run) => run.stepsUsed,
    setting: (amount) => ({ maxSteps: amount }),
    describe: (amount) => counted(amount, "step"),
  },
  {
    reason: IncompleteReason.MAX_COST,
    label: "Max dollars",
    isWhole: false,
    read: (budgets) => budgets?.maxCost,
    used: (run) => run.usage?.costUsd ?? 0,
    setting: (amount) => ({ maxCost: amount }),
    describe: dollars,
  },
  {
    reason: IncompleteReason.MAX_TIME,
    label: "Max minutes",
    isWhole: false,
    read: (budgets) => (budgets?.maxTimeSeconds === undefined ? undefined : budgets.maxTimeSeconds / 60),
    used: (run) => run.activeSeconds / 60,
    setting: (amount) => ({ maxTimeSeconds: amount * 60 }),
    describe: (amount) => duration(amount * 60),
  },
  {
    reason: IncompleteReason.MAX_TOTAL_TOKENS,
    label: "Max tokens",
    isWhole: true,
    read: (budgets) => (budgets?.maxTotalTokens === undefined ? undefined : Number(budgets.maxTotalTokens)),
    used: totalTokens,
    setting: (amount) => ({ maxTotalTokens: BigInt(amount) }),
    describe: (amount) => `${count(amount)} tokens`,
  },
];

export function totalTokens({ usage }: Run): number {
  return usage === undefined ? 0 : Number(usage.promptTokens + usage.completionTokens);
}

export function spentBudget(run: Run): Budget | undefined {
  return BUDGETS.find((budget) => budget.reason === run.incompleteReason);
}

/** Twice what the run had, within the ceiling. Undefined if the ceiling leaves no room. */
export function suggestedRaise(budget: Budget, run: Run, ceilings?: Budgets): number | undefined {
  const spent = Math.max(budget.read(run.budgets) ?? 0, budget.used(run));
  const doubled = budget.isWhole ? Math.max(1, 2 * spent) : Math.max(1, Math.ceil(200 * spent)) / 100;
  const raised = Math.min(doubled, budget.read(ceilings) ?? Infinity);
  return raised > spent ? raised : undefined;
}
