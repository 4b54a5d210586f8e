import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { useLocation } from "wouter-preact";

import { Dialog } from "../parts/dialog.js";
import { useDraft } from "../parts/draft.js";
import { Field, Form, Submit } from "../parts/form.js";
import { Problem } from "../parts/states.js";
import { useAction } from "../service/action.js";
import type { Run } from "../service/api.js";
import { agent } from "../service/client.js";

interface ForkDialogProps {
  run: Run;
  step: number;
  onClose: () => void;
}

export function ForkDialog({ run, step, onClose }: ForkDialogProps): JSX.Element {
  const [, navigate] = useLocation();
  const [kept, setKept] = useState(String(step));
  const [model, setModel] = useState("");
  const [message, setMessage] = useDraft(`fork.${run.runId}`);
  const action = useAction();

  const fork = (): void =>
    action.perform([kept, model, message], async (requestId) => {
      const settings = { model: model.trim() || undefined };
      const forked = await agent.forkRun({
        runId: run.runId,
        requestId,
        atStep: Number(kept),
        message,
        settings,
      });
      setMessage("");
      navigate(`/runs/${forked.run?.runId ?? ""}`);
    });
  return (
    <Dialog title="Fork this run" onClose={onClose}>
      <Form onSubmit={fork}>
        <p class="faint">
          A new run goes on from these steps in a new terminal, and this one is left as it is.{" "}
          {run.checkpointStep === undefined
            ? "This run has no checkpoints, so the files are not put back as they were."
            : "It has the files as they were after the last step that is kept."}
        </p>
        <Field
          label="Message"
          placeholder="What should it do differently?"
          rows={3}
          value={message}
          onChange={setMessage}
          autofocus
        />
        <div class="fields">
          <Field
            label="Steps to keep"
            type="number"
            min={0}
            max={run.stepsUsed}
            value={kept}
            onChange={setKept}
            required
          />
          <Field label="Model" placeholder={run.model} value={model} onChange={setModel} />
        </div>
        <Problem text={action.problem} />
        <div class="buttons last">
          <Submit action={action}>Start the fork</Submit>
        </div>
      </Form>
    </Dialog>
  );
}
