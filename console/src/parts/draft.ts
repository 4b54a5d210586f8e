/** What a person has typed and not sent. It outlasts a closed dialog, a reload and an ended session, but not the tab. */

import { useState } from "preact/hooks";

export function useDraft(name: string): [string, (text: string) => void] {
  const item = `deckhand.draft.${name}`;
  const [text, setText] = useState(() => sessionStorage.getItem(item) ?? "");
  const keep = (next: string): void => {
    setText(next);
    try {
      sessionStorage.setItem(item, next);
    } catch {
      // The storage is full. The text is still on the page.
    }
  };
  return [text, keep];
}

export function forgetDrafts(): void {
  sessionStorage.clear();
}
