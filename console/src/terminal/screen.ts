/** One xterm.js display, of a run's fixed size. It draws what it is given, and gives back only a person's keys. */

import { Terminal } from "@xterm/xterm";

import type { TerminalOutput } from "../service/api.js";

const FONT = 'ui-monospace, SFMono-Regular, Menlo, Consolas, "DejaVu Sans Mono", monospace';
const LARGEST_FONT_PX = 14;
/** Below this the terminal scrolls in its frame, and is shown at a size that is easy to read. */
const SMALLEST_FONT_PX = 7.5;
const SCROLLING_FONT_PX = 11;
const SCROLLBACK_LINES = 5000;
/** Past this much output that is not yet drawn, the stream is made to wait. */
const MAX_BACKLOG_CHARACTERS = 1 << 20;

const THEME = {
  background: "#0f1622",
  foreground: "#dfe6f0",
  cursor: "#5fdccb",
  selectionBackground: "#33507f",
  red: "#ff8585",
  green: "#57d08a",
  yellow: "#f0b445",
  blue: "#6ba0f8",
  magenta: "#b08cf0",
  cyan: "#2cc5b2",
};

const FOCUS_REPORTS = ["\x1b[I", "\x1b[O"];

export interface Typist {
  type: (keys: string) => void;
  handBack: () => void;
}

export class Screen {
  readonly #element = document.createElement("div");
  readonly #terminal = new Terminal({
    cols: 160,
    rows: 40,
    fontFamily: FONT,
    // Any less cuts off underscores at small sizes.
    lineHeight: 1.15,
    theme: THEME,
    minimumContrastRatio: 4.5,
    scrollback: SCROLLBACK_LINES,
    cursorInactiveStyle: "outline",
    disableStdin: true,
    logLevel: "off",
  });
  #typist?: Typist;
  #backlog = 0;
  /** It is larger than its frame. */
  #scrolls = false;

  constructor() {
    ignoreRequests(this.#terminal);
    this.#terminal.onData((keys) => {
      if (!FOCUS_REPORTS.includes(keys)) {
        this.#typist?.type(keys);
      }
    });
    this.#terminal.attachCustomKeyEventHandler((event) => this.#isForTheShell(event));
    this.#terminal.onResize(() => this.#fit());
    this.#terminal.onCursorMove(() => this.#revealCursor());
  }

  /** Shows the screen in `parent`, until the returned function is called. */
  attach(parent: HTMLElement): () => void {
    parent.append(this.#element);
    if (this.#terminal.element === undefined) {
      this.#fit();
      this.#terminal.open(this.#element);
    }
    this.setTypist(this.#typist);
    const observer = new ResizeObserver(() => requestAnimationFrame(() => this.#fit()));
    observer.observe(parent);
    return () => {
      observer.disconnect();
      this.#element.remove();
    };
  }

  /** Resolves when the screen is ready for more. */
  async show({ startsOver, columns, rows, text }: TerminalOutput): Promise<void> {
    if (startsOver) {
      // In its turn, since earlier output may not have been drawn yet. CAN ends a sequence that was cut short.
      this.#terminal.write("\x18", () => {
        this.#terminal.reset();
        if (columns > 0 && rows > 0) {
          this.#terminal.resize(columns, rows);
        }
      });
    }
    this.#backlog += text.length;
    const drawn = new Promise<void>((resolve) => {
      this.#terminal.write(text, () => {
        this.#backlog -= text.length;
        resolve();
      });
    });
    if (this.#backlog > MAX_BACKLOG_CHARACTERS) {
      await drawn;
    }
  }

  /** With no typist the terminal takes no keys, and the Tab key passes it by. */
  setTypist(typist: Typist | undefined): void {
    this.#typist = typist;
    this.#terminal.options.disableStdin = typist === undefined;
    this.#terminal.options.cursorBlink = typist !== undefined;
    const { textarea } = this.#terminal;
    if (textarea === undefined) {
      return;
    }
    textarea.tabIndex = typist ? 0 : -1;
    if (typist) {
      this.#terminal.focus();
    }
  }

  /** For the buttons that stand in for the keys that a phone lacks. */
  press(keys: string): void {
    const isArrow = keys.startsWith("\x1b[");
    const inMode = isArrow && this.#terminal.modes.applicationCursorKeysMode ? keys.replace("[", "O") : keys;
    this.#terminal.input(inMode);
    this.#terminal.focus();
  }

  dispose(): void {
    this.#terminal.dispose();
  }

  #isForTheShell(event: KeyboardEvent): boolean {
    if (this.#typist === undefined || (event.key === "Tab" && event.shiftKey)) {
      return false;
    }
    if (event.ctrlKey && event.key === "]") {
      event.preventDefault();
      this.#typist.handBack();
      return false;
    }
    return true;
  }

  #fit(): void {
    const width = this.#element.parentElement?.clientWidth;
    if (!width) {
      return;
    }
    const fitting = Math.floor((10 * width) / this.#terminal.cols / characterWidth()) / 10;
    this.#scrolls = fitting < SMALLEST_FONT_PX;
    this.#terminal.options.fontSize = this.#scrolls ? SCROLLING_FONT_PX : Math.min(fitting, LARGEST_FONT_PX);
    this.#revealCursor();
  }

  /** Sideways only for a typist, since a reader wants the beginnings of the lines. */
  #revealCursor(): void {
    const frame = this.#element.parentElement;
    if (!this.#scrolls || frame === null) {
      return;
    }
    const { cols, rows, buffer } = this.#terminal;
    frame.scrollTop = (frame.scrollHeight * (buffer.active.cursorY + 2)) / rows - frame.clientHeight;
    if (this.#typist) {
      frame.scrollLeft = (frame.scrollWidth * (buffer.active.cursorX + 4)) / cols - frame.clientWidth;
    }
  }
}

/** As a share of the font's size. */
function characterWidth(): number {
  const context = document.createElement("canvas").getContext("2d");
  if (context === null) {
    return 0.6;
  }
  context.font = `100px ${FONT}`;
  return context.measureText("W").width / 100;
}

/**
 * Drops each sequence that xterm.js would answer, since an answer would be typed as the person's keys, and those for
 * links and the clipboard. The service has removed them already; this is a second guard.
 */
function ignoreRequests({ parser }: Terminal): void {
  const handled = (): boolean => true;
  const queries = [
    { final: "c" },
    { prefix: ">", final: "c" },
    { final: "n" },
    { prefix: "?", final: "n" },
    { intermediates: "$", final: "p" },
    { prefix: "?", intermediates: "$", final: "p" },
    { prefix: ">", final: "q" },
    { final: "t" },
  ];
  for (const query of queries) {
    parser.registerCsiHandler(query, handled);
  }
  parser.registerDcsHandler({ intermediates: "$", final: "q" }, handled);
  for (const command of [4, 8, 10, 11, 12, 52]) {
    parser.registerOscHandler(command, handled);
  }
}
