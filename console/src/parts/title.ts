import { useEffect } from "preact/hooks";

import { Store, useStore } from "./store.js";

/** How many runs need a person, as the tab's title shows it. Empty if none does. */
export const titleCount = new Store("");

export function useTitle(page: string): void {
  const count = useStore(titleCount);
  useEffect(() => {
    document.title = `${count === "" ? "" : `(${count}) `}${page} · Deckhand`;
  }, [page, count]);
}
