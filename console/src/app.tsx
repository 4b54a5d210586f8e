/** Sign-in, and then the page that the address names. */

import { Compass } from "lucide-preact";
import type { JSX } from "preact";
import { Link, Route, Switch } from "wouter-preact";

import { AuditPage } from "./audit/audit-page.js";
import { BatchPage } from "./batches/batch-page.js";
import { BatchesPage } from "./batches/batches-page.js";
import { Frame } from "./frame/frame.js";
import { InboxPage } from "./inbox/inbox-page.js";
import { Empty, Failure, Loading } from "./parts/states.js";
import { useStore } from "./parts/store.js";
import { useTitle } from "./parts/title.js";
import { RunPage } from "./run/run-page.js";
import { RunsPage } from "./runs/runs-page.js";
import { agent } from "./service/client.js";
import { usePolled } from "./service/polling.js";
import { CallerContext } from "./session/caller.js";
import { session, signOut } from "./session/session.js";
import { SignIn } from "./session/sign-in.js";

/** A role or a quota may change while the page is open. */
const CALLER_POLL_MS = 15_000;

export function App(): JSX.Element {
  const current = useStore(session);
  switch (current.phase) {
    case "opening":
      return <Splash />;
    case "signed-out":
      return <SignIn notice={current.notice} />;
    case "signed-in":
      return <SignedIn key={current.key} />;
  }
}

function Splash(): JSX.Element {
  return (
    <main class="alone">
      <Loading what="Connecting" />
    </main>
  );
}

function SignedIn(): JSX.Element {
  const caller = usePolled("caller", (options) => agent.getCaller({}, options), CALLER_POLL_MS);
  if (caller.value === undefined) {
    if (caller.error === undefined) {
      return <Splash />;
    }
    return (
      <main class="alone">
        <h1 class="unseen">Deckhand</h1>
        <Failure title="The console cannot be opened" error={caller.error} retry={caller.refresh}>
          <button onClick={() => void signOut()}>Sign out</button>
        </Failure>
      </main>
    );
  }
  return (
    <CallerContext.Provider value={caller.value}>
      <Frame>
        <Switch>
          <Route path="/" component={InboxPage} />
          <Route path="/runs" component={RunsPage} />
          <Route<{ id: string; step?: string }> path={/^\/runs\/(?<id>[^/]+)(?:\/steps\/(?<step>\d+))?\/?$/}>
            {({ id, step }) => (
              <RunPage key={id} id={id} step={step === undefined ? undefined : Number(step)} />
            )}
          </Route>
          <Route path="/batches" component={BatchesPage} />
          <Route path="/batches/:id">{({ id }) => <BatchPage key={id} id={id} />}</Route>
          <Route path="/audit" component={AuditPage} />
          <Route component={NoSuchPage} />
        </Switch>
      </Frame>
    </CallerContext.Provider>
  );
}

function NoSuchPage(): JSX.Element {
  useTitle("No such page");
  return (
    <div class="page">
      <h1 class="unseen">No such page</h1>
      <Empty icon={Compass} title="There is no page at this address">
        <Link class="button" href="/">
          Go to the inbox
        </Link>
      </Empty>
    </div>
  );
}
