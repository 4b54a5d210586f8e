/** A batch that awaits a decision. Nobody can decide on it before the whole of it is on the page. */

import { Check, ShieldAlert } from "lucide-preact";
import type { JSX } from "preact";
import { useContext } from "preact/hooks";

import { Commands, Visible } from "../parts/commands.js";
import { Loading, Problem } from "../parts/states.js";
import { useAction } from "../service/action.js";
import { Decision, Role, type Run } from "../service/api.js";
import { agent } from "../service/client.js";
import { explain } from "../service/errors.js";
import { useLoaded } from "../service/loading.js";
import { useHasRole } from "../session/caller.js";
import { InboxContext } from "./inbox.js";

export function Approval({ run }: { run: Run }): JSX.Element {
  return run.pendingCommandsOmitted ? <LargeApproval listed={run} /> : <WholeApproval run={run} />;
}

function LargeApproval({ listed }: { listed: Run }): JSX.Element {
  const { runId } = listed;
  const { value, error } = useLoaded(runId, (options) => agent.getRun({ runId }, options));
  if (error !== undefined) {
    return <Problem text={explain(error)} />;
  }
  return value?.run ? <WholeApproval run={value.run} /> : <Loading what="Loading the batch" />;
}

function WholeApproval({ run }: { run: Run }): JSX.Element {
  const { refresh } = useContext(InboxContext);
  const mayDecide = useHasRole(Role.APPROVER);
  const action = useAction();

  const deciding = (decision: Decision) => (click: MouseEvent) => {
    // The second click of a double click may land on a batch that has only just taken this place.
    if (click.detail > 1) {
      return;
    }
    action.perform(decision, async (requestId) => {
      // With the step, the service refuses a decision on a batch that is no longer the pending one.
      await agent.resumeRun({ runId: run.runId, requestId, decision, step: run.stepsUsed });
      refresh();
    });
  };
  return (
    <>
      <p class="rule">
        <ShieldAlert />
        <span>
          <b>Rule</b> <Visible text={run.detail} />
        </span>
      </p>
      <Commands commands={run.pendingCommands} />
      {mayDecide ? (
        <div class="buttons">
          <button class="primary" aria-disabled={action.isBusy} onClick={deciding(Decision.APPROVE)}>
            <Check /> Approve
          </button>
          <button aria-disabled={action.isBusy} onClick={deciding(Decision.DENY)}>
            Deny
          </button>
          {run.pendingRule !== "" && (
            <button class="plain end" aria-disabled={action.isBusy} onClick={deciding(Decision.APPROVE_RULE)}>
              Allow “{run.pendingRule}” for this run
            </button>
          )}
        </div>
      ) : (
        <p class="faint">Deciding takes the role of approver.</p>
      )}
      <Problem text={action.problem} />
    </>
  );
}
