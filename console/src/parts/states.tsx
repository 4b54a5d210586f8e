/** What a page shows while it loads, when it has nothing, and when something has gone wrong. */

import { CircleAlert, LoaderCircle, type LucideIcon } from "lucide-preact";
import type { ComponentChildren, JSX } from "preact";

import { explain, isTransient } from "../service/errors.js";
import type { Polled } from "../service/polling.js";

export function Loading({ what }: { what: string }): JSX.Element {
  return (
    <p class="loading faint" role="status">
      <LoaderCircle class="spin" /> {what}…
    </p>
  );
}

interface EmptyProps {
  icon: LucideIcon;
  title: string;
  children?: ComponentChildren;
}

export function Empty({ icon: Icon, title, children }: EmptyProps): JSX.Element {
  return (
    <div class="card empty">
      <span class="emblem">
        <Icon />
      </span>
      <h2>{title}</h2>
      {children}
    </div>
  );
}

interface FailureProps {
  title: string;
  error: unknown;
  retry?: () => void;
  children?: ComponentChildren;
}

export function Failure({ title, error, retry, children }: FailureProps): JSX.Element {
  return (
    <div class="bad" role="alert">
      <Empty icon={CircleAlert} title={title}>
        <p class="text">{explain(error)}</p>
        <div class="buttons">
          {retry && <button onClick={retry}>Try again</button>}
          {children}
        </div>
      </Empty>
    </div>
  );
}

export function Problem({ text }: { text?: string }): JSX.Element | null {
  if (text === undefined) {
    return null;
  }
  return (
    <p class="problem" role="alert">
      <CircleAlert /> <span class="text">{text}</span>
    </p>
  );
}

export function Warnings({ warnings }: { warnings: string[] }): JSX.Element | null {
  if (warnings.length === 0) {
    return null;
  }
  return (
    <ul class="warnings">
      {warnings.map((warning) => (
        <li key={warning} class="text">
          <b>Warning:</b> {warning}
        </li>
      ))}
    </ul>
  );
}

interface WhenLoadedProps<T> {
  polled: Polled<T>;
  /** Such as "the runs". */
  what: string;
  children: (value: T) => JSX.Element;
}

/** In an outage the last value stays, since the bar says that the console is reconnecting. */
export function WhenLoaded<T>({ polled, what, children }: WhenLoadedProps<T>): JSX.Element {
  const { value, error, refresh } = polled;
  if (error !== undefined && (value === undefined || !isTransient(error))) {
    return <Failure title={`Could not load ${what}`} error={error} retry={refresh} />;
  }
  return value === undefined ? <Loading what={`Loading ${what}`} /> : children(value);
}
