import type { JSX } from "preact";

import { ago } from "./format.js";

const EXACT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** `at` is in RFC 3339. */
export function Time({ at, isExact = false }: { at: string; isExact?: boolean }): JSX.Element | null {
  const time = Date.parse(at);
  if (Number.isNaN(time)) {
    return null;
  }
  return (
    <time class="number" dateTime={at} title={isExact ? at : EXACT.format(time)}>
      {isExact ? EXACT.format(time) : ago((Date.now() - time) / 1000)}
    </time>
  );
}
