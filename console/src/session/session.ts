/**
 * A session is a cookie, which no script can read, and a key in localStorage. Each is useless alone: cookies are
 * shared among all the ports of a host, and localStorage is not. The token itself is never kept.
 */

import { forgetDrafts } from "../parts/draft.js";
import { Store } from "../parts/store.js";
import { explain } from "../service/errors.js";

const KEY_ITEM = "deckhand.session";

type Session =
  { phase: "opening" } | { phase: "signed-out"; notice?: string } | { phase: "signed-in"; key: string };

export const session = new Store<Session>({ phase: "opening" });

export function sessionKey(): string {
  return localStorage.getItem(KEY_ITEM) ?? "";
}

export function startSession(): void {
  if (!followLink()) {
    restore();
  }
  addEventListener("hashchange", followLink);
  // Another tab has signed in or out.
  addEventListener("storage", (event) => {
    if (event.key === KEY_ITEM) {
      restore();
    }
  });
}

export async function signIn(token: string): Promise<void> {
  const response = await fetch("/session", {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ token }),
  });
  if (!response.ok) {
    throw new Error((await response.text()).trim() || `the service answered ${response.status}`);
  }
  const { key } = (await response.json()) as { key: string };
  localStorage.setItem(KEY_ITEM, key);
  restore();
}

export async function signOut(): Promise<void> {
  localStorage.removeItem(KEY_ITEM);
  forgetDrafts();
  // If the service is down the cookie stays, but it is of no use without the key.
  await fetch("/session", { method: "DELETE" }).catch(() => undefined);
  restore();
}

/** The service has refused `key`. A late refusal must not end a newer session. */
export function expire(key: string): void {
  if (key !== "" && key === sessionKey()) {
    localStorage.removeItem(KEY_ITEM);
    restore("Your session has ended. Sign in again.");
  }
}

function restore(notice?: string): void {
  const key = sessionKey();
  session.set(key === "" ? { phase: "signed-out", notice } : { phase: "signed-in", key });
}

/** Signs in with the token in the address, if there is one, after taking it out of the address and the history. */
function followLink(): boolean {
  const token = /^#token=(.+)/.exec(location.hash)?.[1];
  if (token === undefined) {
    return false;
  }
  history.replaceState(null, "", location.pathname + location.search);
  // Not URLSearchParams alone, which would read a token's plus sign as a space.
  const decoded = new URLSearchParams(`token=${token.replaceAll("+", "%2B")}`).get("token") ?? token;
  signIn(decoded).catch((error: unknown) => restore(explain(error)));
  return true;
}
