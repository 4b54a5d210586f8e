import { ChevronLeft, ChevronRight } from "lucide-preact";
import type { JSX } from "preact";

import { count, percent } from "../parts/format.js";
import { type Run, RunState } from "../service/api.js";

interface ScrubberProps {
  run: Run;
  last: number;
  /** Unset while the page is live. */
  step?: number;
  select: (step: number) => void;
  goLive: () => void;
}

export function Scrubber({ run, last, step, select, goLive }: ScrubberProps): JSX.Element {
  const at = step ?? last;
  return (
    <div class="scrubber">
      <button
        class="plain"
        aria-label="Previous step"
        aria-disabled={at === 0}
        onClick={() => select(at - 1)}
      >
        <ChevronLeft />
      </button>
      <input
        type="range"
        aria-label="Replay to step"
        min={0}
        max={last}
        value={at}
        style={{ "--played": percent(last === 0 ? 1 : at / last) }}
        onInput={(event) => select(event.currentTarget.valueAsNumber)}
      />
      <button class="plain" aria-label="Next step" aria-disabled={at === last} onClick={() => select(at + 1)}>
        <ChevronRight />
      </button>
      <span class="number faint">
        {count(at)} / {count(last)}
      </span>
      <button aria-disabled={step === undefined} onClick={goLive}>
        {run.state === RunState.STOPPED ? "To the end" : "Back to live"}
      </button>
    </div>
  );
}
