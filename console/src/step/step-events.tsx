/** What the model wrote in a step, and exactly what it was shown. */

import type { ComponentChildren, JSX } from "preact";

import { Commands, Visible } from "../parts/commands.js";
import { Problem } from "../parts/states.js";
import { milestoneOf } from "../run/milestones.js";
import type { Event, Note, Observation, Reply } from "../service/api.js";
import { SeenImage } from "./seen-image.js";

const INTERRUPTIONS: Partial<Record<string, string>> = {
  timed_out: "a call to the terminal timed out",
  overran: "a command ran for too long",
  shell_exited: "the shell exited",
  refused: "the terminal refused it",
  denied: "it was denied",
  forbidden: "a rule forbids it",
  cancelled: "the run was cancelled",
  terminal_lost: "the terminal was lost",
  taken_over: "a person took over",
};

export function StepEvents({ runId, events }: { runId: string; events: Event[] }): JSX.Element {
  const observation = events.flatMap(({ kind }) => (kind.case === "observation" ? [kind.value] : []))[0];
  const isStart = events[0]?.kind.case === "started";
  const firstPrompt = isStart ? events.find(({ kind }) => kind.case === "note") : undefined;

  const show = (event: Event): ComponentChildren => {
    const { kind } = event;
    switch (kind.case) {
      case "started":
        return <Text title="The task" text={kind.value.task} />;
      case "reply":
        return <Written reply={kind.value} observation={observation} />;
      case "observation":
        return <Seen runId={runId} observation={kind.value} />;
      case "note":
        return (
          <Text
            title={event === firstPrompt ? "The first prompt" : noteTitle(kind.value)}
            text={kind.value.text}
          />
        );
      case "compacted":
        return <Text title="The summary that replaced older steps" text={kind.value.summary} />;
      case "checked":
        return (
          <Text
            title={kind.value.passed ? "The check passed" : "The check failed"}
            text={kind.value.output}
          />
        );
      default:
        return <Happening event={event} />;
    }
  };
  return (
    <>
      {events.map((event) => (
        <div key={event.cursor} class="step-event">
          {show(event)}
        </div>
      ))}
    </>
  );
}

function noteTitle(note: Note): string {
  if (note.ofTakeOver) {
    return "What the model was told of the take-over";
  }
  return note.fromUser ? "The message, as the model saw it" : "What the model was told";
}

function Happening({ event }: { event: Event }): JSX.Element | null {
  const milestone = milestoneOf(event);
  if (milestone === undefined) {
    return null;
  }
  return (
    <p class={`milestone ${milestone.tone}`}>
      <i class="dot" /> <span class="text">{milestone.text}</span>
    </p>
  );
}

function Written({ reply, observation }: { reply: Reply; observation?: Observation }): JSX.Element {
  const thoughts = Object.entries({ Analysis: reply.analysis, Plan: reply.plan }).filter(
    ([, text]) => text !== "",
  );
  return (
    <>
      {thoughts.length > 0 && (
        <dl class="facts">
          {thoughts.map(([name, text]) => (
            <div key={name}>
              <dt>{name}</dt>
              <dd class="text">{text}</dd>
            </div>
          ))}
        </dl>
      )}
      <Problem text={reply.error === "" ? undefined : `The reply could not be used: ${reply.error}`} />
      {reply.commands.length > 0 && <Commands commands={reply.commands} observation={observation} />}
      {reply.rule !== "" && (
        <p class="faint">
          Rule: <Visible text={reply.rule} />
        </p>
      )}
      {reply.reasoning !== "" && <Folded title="Reasoning" text={reply.reasoning} />}
      {reply.text !== "" && <Folded title="The reply as it was written" text={reply.text} />}
    </>
  );
}

function Seen({ runId, observation }: { runId: string; observation: Observation }): JSX.Element {
  const { interruption, text, images } = observation;
  return (
    <>
      {interruption !== "" && (
        <p class="faint">
          The batch was not typed to its end: {INTERRUPTIONS[interruption] ?? interruption}.
        </p>
      )}
      <Text title="What the model saw" text={text} />
      {images.map((image) => (
        <SeenImage key={image.name} runId={runId} image={image} />
      ))}
    </>
  );
}

function Text({ title, text }: { title: string; text: string }): JSX.Element {
  return (
    <>
      <h3>{title}</h3>
      {text !== "" && <Exact title={title} text={text} />}
    </>
  );
}

function Folded({ title, text }: { title: string; text: string }): JSX.Element {
  return (
    <details class="more">
      <summary>{title}</summary>
      <Exact title={title} text={text} />
    </details>
  );
}

function Exact({ title, text }: { title: string; text: string }): JSX.Element {
  return (
    <pre class="well output mono text" role="group" aria-label={title} tabIndex={0}>
      {text}
    </pre>
  );
}
