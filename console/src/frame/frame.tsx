/** The bar around every page, and what works on all of them: the inbox's count, shortcuts and starting a run. */

import { Keyboard, UserRound } from "lucide-preact";
import type { ComponentChildren, JSX } from "preact";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { Link, useLocation } from "wouter-preact";

import { InboxContext, useInboxPolling } from "../inbox/inbox.js";
import { useShortcut } from "../parts/shortcut.js";
import { Store, useStore } from "../parts/store.js";
import { titleCount } from "../parts/title.js";
import { isStarting, StartDialog } from "../runs/start-dialog.js";
import { Role } from "../service/api.js";
import { isConnected } from "../service/client.js";
import { AccountDialog, Quota } from "../session/account.js";
import { useCaller, useHasRole } from "../session/caller.js";
import { HelpDialog } from "./help.js";

const openDialog = new Store<"help" | "account" | undefined>(undefined);

export function Frame({ children }: { children: ComponentChildren }): JSX.Element {
  const [path, navigate] = useLocation();
  const caller = useCaller();
  const isAdmin = useHasRole(Role.ADMIN);
  const mayStart = useHasRole(Role.RUNNER);
  const dialog = useStore(openDialog);
  const showsStart = useStore(isStarting);
  const main = useFocusOnArrival(path);

  const inbox = useInboxPolling(path === "/");
  const waiting = inbox.value?.needs.length
    ? `${inbox.value.needs.length}${inbox.value.hasMore ? "+" : ""}`
    : "";
  useEffect(() => {
    titleCount.set(waiting);
    return () => titleCount.set("");
  }, [waiting]);

  const close = (): void => openDialog.set(undefined);
  useEffect(() => close, []);
  useShortcut("?", () => openDialog.set("help"));
  useShortcut("n", () => isStarting.set(mayStart));
  useShortcut("/", () => document.querySelector<HTMLElement>("input[type=search]")?.focus());
  useShortcut("g i", () => navigate("/"));
  useShortcut("g r", () => navigate("/runs"));
  useShortcut("g b", () => navigate("/batches"));
  useShortcut("g a", () => navigate("/audit"));

  const section = `/${path.split("/")[1] ?? ""}`;
  const tab = (href: string, name: ComponentChildren): JSX.Element => (
    <Link href={href} aria-current={href === section ? "page" : undefined}>
      {name}
    </Link>
  );
  return (
    <InboxContext.Provider value={inbox}>
      <header class="bar">
        <button class="skip" onClick={() => main.current?.focus()}>
          Skip to the content
        </button>
        <Link class="brand" href="/" aria-label="Deckhand">
          <img src="/icon.svg" alt="" width={22} height={22} />
          <span class="wide">Deckhand</span>
        </Link>
        <nav aria-label="Sections">
          {tab("/", <>Inbox {waiting !== "" && <span class="count">{waiting}</span>}</>)}
          {tab("/runs", "Runs")}
          {tab("/batches", "Batches")}
          {isAdmin && tab("/audit", "Audit")}
        </nav>
        <span class="wide">
          <Quota />
        </span>
        <Connection />
        <button class="plain wide" aria-label="Keyboard shortcuts" onClick={() => openDialog.set("help")}>
          <Keyboard />
        </button>
        <button
          class="plain"
          aria-label={`Account: ${caller.name}`}
          onClick={() => openDialog.set("account")}
        >
          <UserRound />
          <span class="wide clipped">{caller.name}</span>
        </button>
      </header>
      <main ref={main} tabIndex={-1}>
        {children}
      </main>
      {dialog === "help" && <HelpDialog onClose={close} />}
      {dialog === "account" && <AccountDialog onClose={close} />}
      {showsStart && <StartDialog />}
    </InboxContext.Provider>
  );
}

function Connection(): JSX.Element {
  const isUp = useStore(isConnected);
  return (
    <span class={isUp ? "connection good" : "connection down warn"} role="status" aria-label="Connection">
      <i class="dot" />
      <span>{isUp ? "Connected" : "Reconnecting…"}</span>
    </span>
  );
}

/** As after a real page load, the keyboard goes on from the top of the new page. A run's steps are one page. */
function useFocusOnArrival(path: string): { current: HTMLElement | null } {
  const main = useRef<HTMLElement>(null);
  const page = path.split("/").slice(0, 3).join("/");
  const last = useRef(page);
  useLayoutEffect(() => {
    if (last.current !== page) {
      last.current = page;
      scrollTo(0, 0);
      main.current?.focus({ preventScroll: true });
    }
  }, [page]);
  return main;
}
