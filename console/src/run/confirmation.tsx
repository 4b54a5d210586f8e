import type { ComponentChildren, JSX } from "preact";

import { Dialog } from "../parts/dialog.js";
import { Form, Submit } from "../parts/form.js";
import { Problem } from "../parts/states.js";
import { useAction } from "../service/action.js";

interface ConfirmationProps {
  verb: string;
  perform: () => Promise<unknown>;
  onClose: () => void;
  /** What will happen. */
  children: ComponentChildren;
}

export function Confirmation({ verb, perform, onClose, children }: ConfirmationProps): JSX.Element {
  const action = useAction();
  return (
    <Dialog title={`${verb} this run?`} onClose={onClose}>
      <Form onSubmit={() => action.perform(verb, () => perform().then(onClose))}>
        <p>{children}</p>
        <Problem text={action.problem} />
        <div class="buttons last">
          <button type="button" onClick={onClose} autofocus>
            Keep it
          </button>
          <Submit action={action} class="danger">
            {verb} the run
          </Submit>
        </div>
      </Form>
    </Dialog>
  );
}
