import { useEffect, useState } from "preact/hooks";

import { type Run, RunState } from "../service/api.js";

/** The time that a run has been running. The service gives it only with each change, so the page counts on from there. */
export function useActiveSeconds({ activeSeconds, state, takenOverBy }: Run): number {
  const [counted, setCounted] = useState({ from: activeSeconds, seconds: 0 });
  const isCounting = state === RunState.RUNNING && takenOverBy === "";
  useEffect(() => {
    if (!isCounting) {
      return;
    }
    const began = performance.now();
    const tick = (): void =>
      setCounted({ from: activeSeconds, seconds: Math.round((performance.now() - began) / 1000) });
    const timer = setInterval(tick, 1000);
    return () => clearInterval(timer);
  }, [activeSeconds, isCounting]);
  return isCounting && counted.from === activeSeconds ? activeSeconds + counted.seconds : activeSeconds;
}
