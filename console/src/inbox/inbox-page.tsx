import { Inbox as InboxIcon } from "lucide-preact";
import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import { Link } from "wouter-preact";

import { counted, firstLine } from "../parts/format.js";
import { useListShortcuts } from "../parts/shortcut.js";
import { Empty, WhenLoaded } from "../parts/states.js";
import { Time } from "../parts/time.js";
import { useTitle } from "../parts/title.js";
import { StartButton } from "../runs/start-dialog.js";
import { StatusBadge, statusOf } from "../runs/status.js";
import type { Run } from "../service/api.js";
import { type Inbox, InboxContext } from "./inbox.js";
import type { Need } from "./needs.js";
import { Remedy } from "./remedy.js";

const SECTIONS: [Need, string][] = [
  ["approval", "Approvals"],
  ["budget", "Spent budgets"],
  ["lost", "Lost runs"],
];

export function InboxPage(): JSX.Element {
  useTitle("Inbox");
  useListShortcuts(".need h3 a");
  const polled = useContext(InboxContext);
  return (
    <div class="page narrow">
      <div class="page-head">
        <h1>Inbox</h1>
        <StartButton />
      </div>
      <WhenLoaded polled={polled} what="the inbox">
        {(inbox) => <Needs inbox={inbox} />}
      </WhenLoaded>
    </div>
  );
}

function Needs({ inbox }: { inbox: Inbox }): JSX.Element {
  if (inbox.needs.length === 0) {
    return (
      <Empty icon={InboxIcon} title="Nothing needs you">
        <p>
          A run comes here when it awaits approval, spends its budget, or loses its terminal or its model.
        </p>
        <Link class="button" href="/runs">
          See all runs
        </Link>
      </Empty>
    );
  }
  return (
    <>
      {SECTIONS.map(([kind, title]) => {
        const runs = inbox.needs.filter(({ need }) => need === kind).map(({ run }) => run);
        return (
          runs.length > 0 && (
            <section key={kind} class="needs" aria-label={title}>
              <h2>
                {title} <span class="faint">{runs.length}</span>
              </h2>
              {runs.map((run) => (
                <NeedCard key={`${run.runId}/${run.stepsUsed}`} run={run} need={kind} />
              ))}
            </section>
          )
        );
      })}
      {inbox.hasMore && <p class="faint">These are the newest. Older ones appear as you deal with them.</p>}
    </>
  );
}

function NeedCard({ run, need }: { run: Run; need: Need }): JSX.Element {
  return (
    <article class={`card need accent ${statusOf(run).tone}`} data-need={run.runId}>
      <div>
        <div class="need-head">
          <h3 class="clipped">
            <Link href={`/runs/${run.runId}`}>
              <bdi>{firstLine(run.task) || run.runId}</bdi>
            </Link>
          </h3>
          <StatusBadge run={run} />
        </div>
        <p class="row faint">
          <code>{run.runId}</code>
          <span>{run.model}</span>
          <span>{counted(run.stepsUsed, "step")}</span>
          <span>
            {run.startedBy}, <Time at={run.createdAt} />
          </span>
        </p>
      </div>
      <Remedy run={run} need={need} />
    </article>
  );
}
