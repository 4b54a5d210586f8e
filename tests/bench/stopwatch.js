// Runs in the console's page before its own script, so that no time includes Playwright's round trips.

const PATIENCE_MS = 120_000;

function terminalHas(text) {
  return document.querySelector(".xterm-rows")?.textContent.includes(text) ?? false;
}

function isInView(selector) {
  const box = document.querySelector(selector)?.getBoundingClientRect();
  return box !== undefined && box.height > 0 && box.bottom > 0 && box.top < innerHeight;
}

/** Settles as `watch` says, or fails once patience has run out. */
function awaiting(what, watch) {
  return new Promise((resolve, reject) => {
    setTimeout(() => reject(new Error(`gave up waiting for ${what}`)), PATIENCE_MS);
    watch(resolve);
  });
}

window.stopwatch = {
  /** The milliseconds that the latest `time...` call measures. */
  reading: undefined,

  /** From the start of the navigation to the end of the first frame with this element and this terminal text. */
  timeFirstScreen(selector, text) {
    this.reading = awaiting(`${selector} and ${text}`, (resolve) => {
      requestAnimationFrame(function look() {
        if (isInView(selector) && (!text || terminalHas(text))) setTimeout(() => resolve(performance.now()));
        else requestAnimationFrame(look);
      });
    });
  },

  /** From the next keydown until the terminal's rows have this text. */
  timeEcho(text) {
    if (terminalHas(text)) throw new Error(`the terminal has ${text} already`);
    this.reading = awaiting(`the echo of ${text}`, (resolve) => {
      let pressed;
      addEventListener("keydown", (event) => (pressed = event.timeStamp), { capture: true, once: true });
      const observer = new MutationObserver(() => {
        if (!terminalHas(text)) return;
        observer.disconnect();
        resolve(performance.now() - pressed);
      });
      const changes = { childList: true, characterData: true, subtree: true };
      observer.observe(document.querySelector(".xterm-rows"), changes);
    });
  },
};
