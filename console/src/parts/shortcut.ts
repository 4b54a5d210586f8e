import { useLayoutEffect } from "preact/hooks";

import { useLatest } from "./latest.js";

/** The key before, if that was `g`, which begins a shortcut of two keys. */
let prefix = "";
const handlers = new Map<string, () => void>();

document.addEventListener("keydown", (event) => {
  const isTyping =
    event.target instanceof Element && event.target.matches("textarea, select, input:not([type=range])");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) {
    return;
  }
  const handler = handlers.get(prefix + event.key);
  prefix = event.key === "g" ? "g " : "";
  if (handler) {
    event.preventDefault();
    handler();
  }
});

/** `keys` is one key, or `g` and another. A shortcut does nothing in a field, a dialog or the terminal. */
export function useShortcut(keys: string, handler: () => void): void {
  const latest = useLatest(handler);
  useLayoutEffect(() => {
    const handle = (): void => latest.current();
    handlers.set(keys, handle);
    return () => {
      if (handlers.get(keys) === handle) {
        handlers.delete(keys);
      }
    };
  }, [keys, latest]);
}

/** `j` and `k` move the focus through the elements that `selector` finds. */
export function useListShortcuts(selector: string): void {
  const move = (offset: number): void => {
    const items = [...document.querySelectorAll<HTMLElement>(selector)];
    const current = items.findIndex((item) => item === document.activeElement);
    items[Math.max(0, current + offset)]?.focus();
  };
  useShortcut("j", () => move(1));
  useShortcut("k", () => move(-1));
}
