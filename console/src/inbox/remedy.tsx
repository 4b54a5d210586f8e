/** Why a run needs a person, and the one thing to do about it. The inbox and the run's page both show it. */

import type { JSX } from "preact";
import { useContext, useState } from "preact/hooks";

import { Field, Form, Submit } from "../parts/form.js";
import { Problem } from "../parts/states.js";
import { useAction } from "../service/action.js";
import { Role, type Run } from "../service/api.js";
import { agent } from "../service/client.js";
import { sentence } from "../service/errors.js";
import { useCaller, useHasRole } from "../session/caller.js";
import { Approval } from "./approval.js";
import { spentBudget, suggestedRaise } from "./budgets.js";
import { InboxContext } from "./inbox.js";
import type { Need } from "./needs.js";

export function Remedy({ run, need }: { run: Run; need: Need }): JSX.Element {
  const mayResume = useHasRole(Role.RUNNER);
  if (need === "approval") {
    return <Approval run={run} />;
  }
  return (
    <>
      <p class="text">{sentence(run.detail)}</p>
      {mayResume ? <Resumption run={run} /> : <p class="faint">Resuming it takes the role of runner.</p>}
    </>
  );
}

function Resumption({ run }: { run: Run }): JSX.Element {
  const { refresh } = useContext(InboxContext);
  const { ceilings } = useCaller();
  const action = useAction();
  const budget = spentBudget(run);
  const suggested = budget && suggestedRaise(budget, run, ceilings);
  const [amount, setAmount] = useState(String(suggested ?? ""));
  const { runId } = run;

  const resume = (): void =>
    action.perform(amount, async (requestId) => {
      await agent.resumeRun({ runId, requestId, settings: budget?.setting(Number(amount)) });
      refresh();
    });
  const cancel = (): void => action.perform("cancel", () => agent.cancelRun({ runId }).then(refresh));

  const isAtCeiling = budget !== undefined && suggested === undefined;
  return (
    <Form onSubmit={resume}>
      {isAtCeiling && <p class="faint">The budget is at the operator's ceiling, so it cannot be raised.</p>}
      <div class="buttons">
        {budget && !isAtCeiling && (
          <Field
            label={budget.label}
            type="number"
            min={budget.isWhole ? budget.used(run) + 1 : budget.used(run)}
            max={budget.read(ceilings)}
            step={budget.isWhole ? 1 : "any"}
            value={amount}
            onChange={setAmount}
            required
          />
        )}
        {!isAtCeiling && <Submit action={action}>{budget ? "Raise and resume" : "Resume"}</Submit>}
        <button type="button" class="plain end" aria-disabled={action.isBusy} onClick={cancel}>
          Cancel the run
        </button>
      </div>
      <Problem text={action.problem} />
    </Form>
  );
}
