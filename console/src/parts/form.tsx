import type { ComponentChildren, JSX } from "preact";
import { useId } from "preact/hooks";

import type { Action } from "../service/action.js";

interface FormProps {
  class?: string;
  onSubmit: () => void;
  children: ComponentChildren;
}

/** Ctrl-Enter or Cmd-Enter submits it from any field. */
export function Form({ class: className = "form", onSubmit, children }: FormProps): JSX.Element {
  return (
    <form
      class={className}
      onSubmit={(event) => {
        event.preventDefault();
        onSubmit();
      }}
      onKeyDown={(event) => {
        if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
          event.preventDefault();
          event.currentTarget.requestSubmit();
        }
      }}
    >
      {children}
    </form>
  );
}

interface FieldProps {
  label: string;
  value: string;
  onChange: (value: string) => void;
  hint?: string;
  /** Makes it a text area. */
  rows?: number;
  type?: "text" | "password" | "number";
  min?: number;
  max?: number;
  step?: number | "any";
  list?: string;
  placeholder?: string;
  required?: boolean;
  autofocus?: boolean;
}

export function Field({
  label,
  hint,
  rows,
  onChange,
  type = "text",
  ...attributes
}: FieldProps): JSX.Element {
  const id = useId();
  const shared = {
    ...attributes,
    id,
    autocomplete: "off",
    "aria-describedby": hint === undefined ? undefined : `${id}-hint`,
    onInput: (event: { currentTarget: { value: string } }) => onChange(event.currentTarget.value),
  };
  return (
    <div class="field">
      <label for={id}>{label}</label>
      {rows === undefined ? <input type={type} {...shared} /> : <textarea rows={rows} {...shared} />}
      {hint !== undefined && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}

interface ChoiceProps {
  label: string;
  value: string;
  onChange: (value: string) => void;
  /** Each value and its name. */
  choices: [string, string][];
}

export function Choice({ label, value, onChange, choices }: ChoiceProps): JSX.Element {
  const id = useId();
  return (
    <div class="field">
      <label for={id}>{label}</label>
      <select id={id} value={value} onChange={(event) => onChange(event.currentTarget.value)}>
        {choices.map(([choice, name]) => (
          <option key={choice} value={choice}>
            {name}
          </option>
        ))}
      </select>
    </div>
  );
}

interface SubmitProps {
  action: Action;
  class?: string;
  children: ComponentChildren;
}

/** While busy it is not `disabled`, which would drop the keyboard's focus. */
export function Submit({ action, class: className = "primary", children }: SubmitProps): JSX.Element {
  return (
    <button type="submit" class={className} aria-disabled={action.isBusy}>
      {children}
    </button>
  );
}
