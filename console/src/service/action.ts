/** Something that a person asks the service to do, which may fail and be tried again. */

import { useRef, useState } from "preact/hooks";

import { explain } from "./errors.js";

export interface Action {
  isBusy: boolean;
  /** Why the last try failed. */
  problem?: string;
  /**
   * `content` stands for what is asked. Until it succeeds, the same content gets the same request id, so a try whose
   * answer was lost is not carried out twice.
   */
  perform: (content: unknown, call: (requestId: string) => Promise<unknown>) => void;
}

export function useAction(): Action {
  const [state, setState] = useState<{ isBusy: boolean; problem?: string }>({ isBusy: false });
  const request = useRef<{ content: string; id: string }>();
  const isUnderWay = useRef(false);

  const perform = async (content: string, call: (requestId: string) => Promise<unknown>): Promise<void> => {
    if (isUnderWay.current) {
      return;
    }
    if (request.current?.content !== content) {
      request.current = { content, id: newRequestId() };
    }
    isUnderWay.current = true;
    setState({ isBusy: true });
    try {
      await call(request.current.id);
      request.current = undefined;
      setState({ isBusy: false });
    } catch (error) {
      setState({ isBusy: false, problem: explain(error) });
    } finally {
      isUnderWay.current = false;
    }
  };
  return { ...state, perform: (content, call) => void perform(JSON.stringify(content), call) };
}

/** Not `randomUUID`, which a page on plain HTTP lacks. */
function newRequestId(): string {
  return `console-${crypto.getRandomValues(new BigUint64Array(2)).join("-")}`;
}
