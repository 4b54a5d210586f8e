/** Sends keys in order and exactly once: one call at a time, with those typed meanwhile joined into the next. */

import { isTransient } from "../service/errors.js";
import { pause, retryDelay } from "../service/pause.js";

/** In UTF-8 that is within the 64 KiB of a call. */
const MAX_CALL_CHARACTERS = 16_000;
// By code point, so that no character is cut in two.
const NEXT_CALL = new RegExp(`^.{0,${MAX_CALL_CHARACTERS}}`, "su");

type Send = (sequence: bigint, keys: string) => Promise<unknown>;

export class KeyQueue {
  readonly #send: Send;
  readonly #signal: AbortSignal;
  #waiting = "";
  #sequence = 0n;
  #sending?: Promise<void>;

  constructor(send: Send, signal: AbortSignal) {
    this.#send = send;
    this.#signal = signal;
  }

  /** Resolves once all keys so far are typed. After a refusal it rejects, and nothing more is sent. */
  type(keys: string): Promise<void> {
    this.#waiting += keys;
    if (this.#waiting !== "") {
      this.#sending ??= this.#drain();
    }
    return this.#sending ?? Promise.resolve();
  }

  async #drain(): Promise<void> {
    while (this.#waiting !== "") {
      const keys = NEXT_CALL.exec(this.#waiting)?.[0] ?? "";
      this.#waiting = this.#waiting.slice(keys.length);
      this.#sequence += 1n;
      await this.#deliver(keys);
    }
    this.#sending = undefined;
  }

  async #deliver(keys: string): Promise<void> {
    for (let failures = 0; ; failures++) {
      this.#signal.throwIfAborted();
      try {
        await this.#send(this.#sequence, keys);
        return;
      } catch (error) {
        if (!isTransient(error)) {
          throw error;
        }
        await pause(retryDelay(failures), this.#signal);
      }
    }
  }
}
