import type { ComponentChildren, JSX } from "preact";
import { useLayoutEffect } from "preact/hooks";

import { Problem } from "../parts/states.js";
import { useStore } from "../parts/store.js";
import { type Run, RunState } from "../service/api.js";
import { KeyboardControls, TypingAids } from "./keyboard.js";
import type { Screen } from "./screen.js";
import type { TakeOver } from "./take-over.js";
import { ReplayView, ScreenView } from "./views.js";

interface TerminalPanelProps {
  run: Run;
  live: Screen;
  takeOver: TakeOver;
  /** What to show in place of the live screen. */
  replay?: { step: number; cursor: bigint };
  goLive: () => void;
  /** The scrubber. */
  children: ComponentChildren;
}

export function TerminalPanel({
  run,
  live,
  takeOver,
  replay,
  goLive,
  children,
}: TerminalPanelProps): JSX.Element {
  const state = useStore(takeOver.state);
  const isTyping = state.phase === "held" && replay === undefined;
  // Keys that are typed too early are dropped by the terminal, and so are not taken for shortcuts.
  const hasFocus = isTyping || (state.phase === "waiting" && replay === undefined);

  useLayoutEffect(() => {
    if (!hasFocus) {
      return;
    }
    const handBack = (): void => {
      document.getElementById("keyboard-button")?.focus();
      takeOver.handBack();
    };
    live.setTypist({ type: (keys) => takeOver.type(keys), handBack });
    // After any other end the focus stays in the terminal, so that keys still being typed are no shortcuts.
    return () => live.setTypist(undefined);
  }, [hasFocus, live, takeOver]);

  return (
    <section class={isTyping ? "terminal-panel typing" : "terminal-panel"} aria-label="Terminal">
      <div class="terminal-bar">
        <Mode run={run} step={replay?.step} />
        <KeyboardControls run={run} takeOver={takeOver} goLive={goLive} />
      </div>
      <Problem text={state.phase === "none" ? state.ending : undefined} />
      {replay ? <ReplayView runId={run.runId} cursor={replay.cursor} /> : <ScreenView screen={live} />}
      {isTyping ? <TypingAids screen={live} /> : children}
    </section>
  );
}

function Mode({ run, step }: { run: Run; step?: number }): JSX.Element {
  const [tone, text] = modeOf(run, step);
  return (
    <h2 class={`mode ${tone}`}>
      <i class="dot" /> {text}
    </h2>
  );
}

function modeOf(run: Run, step?: number): [tone: string, text: string] {
  if (step !== undefined) {
    return ["warn", step === 0 ? "Replay: the start" : `Replay: after step ${step}`];
  }
  switch (run.state) {
    case RunState.RUNNING:
      return ["good", "Live"];
    case RunState.QUEUED:
      return ["quiet", "Waiting for a terminal"];
    default:
      return ["quiet", "As the run left it"];
  }
}
