/** Words for the model: before its next reply if the run goes on, and with a resume if it has stopped. */

import type { JSX } from "preact";
import { useRef, useState } from "preact/hooks";

import { spentBudget } from "../inbox/budgets.js";
import { useDraft } from "../parts/draft.js";
import { Form, Submit } from "../parts/form.js";
import { useShortcut } from "../parts/shortcut.js";
import { Problem, Warnings } from "../parts/states.js";
import { useAction } from "../service/action.js";
import { type Run, RunOutcome, RunState } from "../service/api.js";
import { agent } from "../service/client.js";

export function Tell({ run }: { run: Run }): JSX.Element | null {
  const { runId } = run;
  const [message, setMessage] = useDraft(`message.${runId}`);
  const [sent, setSent] = useState<{ atStep: number; warnings: string[] }>();
  const field = useRef<HTMLTextAreaElement>(null);
  const action = useAction();
  useShortcut("m", () => field.current?.focus());

  const hasStopped = run.state === RunState.STOPPED;
  // A resume would only stop again. What was being written stays in view.
  const isHeld = run.runOutcome === RunOutcome.AWAITING_CONFIRM || spentBudget(run) !== undefined;
  if (isHeld && message === "") {
    return null;
  }
  const send = (): void =>
    action.perform(message, async (requestId) => {
      if (hasStopped) {
        await agent.resumeRun({ runId, requestId, message });
      } else {
        const { warnings } = await agent.tellRun({ runId, requestId, message });
        setSent({ atStep: run.stepsUsed, warnings });
      }
      setMessage("");
    });
  return (
    <Form class="tell" onSubmit={send}>
      <textarea
        ref={field}
        rows={1}
        aria-label="Message to the model"
        placeholder={hasStopped ? "Give a further instruction…" : "Tell the model…"}
        value={message}
        onInput={(event) => setMessage(event.currentTarget.value)}
        required
      />
      {!isHeld && (
        <Submit action={action} class={message === "" ? "" : "primary"}>
          {hasStopped ? "Continue" : "Tell"}
        </Submit>
      )}
      {sent?.atStep === run.stepsUsed && !hasStopped && (
        <p class="faint" role="status">
          Sent. The model gets it before its next reply.
        </p>
      )}
      <Warnings warnings={sent?.warnings ?? []} />
      <Problem text={action.problem} />
    </Form>
  );
}
