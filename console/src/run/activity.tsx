/** What a running run is doing now, with the reply as the model writes it. */

import { LoaderCircle } from "lucide-preact";
import type { JSX } from "preact";

import { duration } from "../parts/format.js";
import { type Run, RunState } from "../service/api.js";
import { sentence } from "../service/errors.js";
import { type PartialReply, prose } from "./partial-reply.js";
import type { Step } from "./timeline.js";

/** Only the end is in view. */
const SHOWN_CHARACTERS = 1500;

interface ActivityProps {
  run: Run;
  last?: Step;
  reply?: PartialReply;
}

export function Activity({ run, last, reply }: ActivityProps): JSX.Element | null {
  if (run.state === RunState.STOPPED || run.takenOverBy !== "") {
    return null;
  }
  const words = reply && prose(reply.text);
  return (
    <section class="activity" aria-label="Now">
      <p class="faint doing">
        <LoaderCircle class="spin" /> {doing({ run, last, reply })}
      </p>
      {reply?.retry ? (
        <p class="text retry">
          {sentence(reply.retry.cause)} The next try is in {duration(reply.retry.pauseSeconds)}.
          {reply.retry.outageSecondsLeft !== undefined &&
            ` The run stops if this lasts another ${duration(reply.retry.outageSecondsLeft)}.`}
        </p>
      ) : (
        reply && (
          <div class="streaming">
            <p class={words ? "text" : "text faint"}>{(words || reply.reasoning).slice(-SHOWN_CHARACTERS)}</p>
          </div>
        )
      )}
    </section>
  );
}

function doing({ run, last, reply }: ActivityProps): string {
  if (run.state === RunState.QUEUED) {
    return "Queued";
  }
  if (reply) {
    return reply.retry ? "The call to the model failed" : `The model is writing step ${reply.step}`;
  }
  if (run.sessionId === "") {
    return "Opening a terminal";
  }
  if (last?.reply && !last.observation) {
    return last.reply.commands.length > 0 ? `Running the commands of step ${last.number}` : "Finishing";
  }
  return "Waiting for the model";
}
