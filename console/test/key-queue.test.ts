import { Code, ConnectError } from "@connectrpc/connect";
import assert from "node:assert/strict";
import { test } from "node:test";

import { KeyQueue } from "../src/terminal/key-queue.js";

/** A queue whose calls are recorded, and fail with these errors first. */
function recorded(...errors: Error[]): { queue: KeyQueue; calls: [bigint, string][] } {
  const calls: [bigint, string][] = [];
  const send = (sequence: bigint, keys: string): Promise<void> => {
    calls.push([sequence, keys]);
    const error = errors.shift();
    return error ? Promise.reject(error) : Promise.resolve();
  };
  return { queue: new KeyQueue(send, new AbortController().signal), calls };
}

test("the first key goes at once, and those typed meanwhile go together", async () => {
  const { queue, calls } = recorded();
  const typed = ["a", "b", "c"].map((key) => queue.type(key));
  assert.deepEqual(calls, [[1n, "a"]]);
  await Promise.all(typed);
  assert.deepEqual(calls, [
    [1n, "a"],
    [2n, "bc"],
  ]);
});

test("after an outage the same call is made again, without the keys that followed", async () => {
  const { queue, calls } = recorded(new ConnectError("draining", Code.Unavailable));
  await Promise.all([queue.type("a"), queue.type("b")]);
  assert.deepEqual(calls, [
    [1n, "a"],
    [1n, "a"],
    [2n, "b"],
  ]);
});

test("keys that are over the rate limit are sent again", async () => {
  const limited = new ConnectError("too many calls", Code.ResourceExhausted);
  limited.details = [{ type: "google.rpc.ErrorInfo", value: Buffer.from("\n\x0cRATE_LIMITED") }];
  const { queue, calls } = recorded(limited);
  await queue.type("a");
  assert.deepEqual(calls, [
    [1n, "a"],
    [1n, "a"],
  ]);
});

test("after a refusal nothing more is sent", async () => {
  const { queue, calls } = recorded(new ConnectError("it has ended", Code.FailedPrecondition));
  await assert.rejects(queue.type("a"), /it has ended/);
  await assert.rejects(queue.type("b"), /it has ended/);
  assert.deepEqual(calls, [[1n, "a"]]);
});

test("a long paste is cut between characters, into calls that the service takes", async () => {
  const { queue, calls } = recorded();
  const paste = `a${"😀".repeat(40_000)}\n`;
  await queue.type(paste);
  const sent = calls.map(([, keys]) => Buffer.from(keys));
  assert.equal(Buffer.concat(sent).toString(), paste);
  assert.ok(sent.every((bytes) => bytes.length <= 64 << 10));
});
