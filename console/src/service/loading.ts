/** Loads a value once for each key. */

import type { CallOptions } from "@connectrpc/connect";
import { useEffect, useState } from "preact/hooks";

import { useLatest } from "../parts/latest.js";
import { isTransient } from "./errors.js";
import { pause, retryDelay } from "./pause.js";

export interface Loaded<T> {
  /** While `isStale`, that of an earlier key, so that nothing flickers as the key moves. */
  value?: T;
  error?: unknown;
  isStale: boolean;
}

/** An outage is waited out. */
export function useLoaded<T>(key: string, load: (options: CallOptions) => Promise<T>): Loaded<T> {
  const [state, setState] = useState<{ key?: string; value?: T; error?: unknown }>({});
  const latestLoad = useLatest(load);

  useEffect(() => {
    const call = new AbortController();
    const { signal } = call;
    const attempt = async (failures: number): Promise<void> => {
      try {
        const value = await latestLoad.current({ signal });
        signal.throwIfAborted();
        setState({ key, value });
      } catch (error) {
        if (signal.aborted) {
          return;
        }
        setState({ key, error });
        if (isTransient(error)) {
          await pause(retryDelay(failures), signal);
          await attempt(failures + 1);
        }
      }
    };
    void attempt(0);
    return () => call.abort();
  }, [key, latestLoad]);

  const isStale = state.key !== key;
  return { value: state.value, error: isStale ? undefined : state.error, isStale };
}
