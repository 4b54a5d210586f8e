import assert from "node:assert/strict";
import { test } from "node:test";
import { Activity, Code, Executor, reasonOf } from "../src/index.js";
import { HELD, Machine, TOKEN } from "./machine.js";

test("a terminal gives a command's exit code, and each read only what is new", async (t) => {
  const machine = new Machine(t);
  const executor = machine.own(new Executor((await machine.executor()).address, { token: TOKEN }));
  const terminal = await executor.open({ env: { WORD: "héllo" } });

  const { state } = await terminal.send("echo $WORD; (exit 7)\n", 60);
  assert.deepEqual([state?.activity, state?.exitCode], [Activity.AT_PROMPT, 7]);
  assert.match((await terminal.read()).text, /^héllo$/m);
  await terminal.send("echo $((6 * 7))\n", 60);
  const { text } = await terminal.read();
  assert.match(text, /^42$/m);
  assert.doesNotMatch(text, /héllo/);

  await terminal.close();
  await assert.rejects(terminal.read(), (error) => reasonOf(error) === "SESSION_NOT_FOUND");
});

test("keys whose connection breaks are typed once, and their result still comes", async (t) => {
  const machine = new Machine(t);
  const relay = await machine.relay((await machine.executor()).address);
  const terminal = await machine.own(new Executor(relay.address, { token: TOKEN })).open();

  const sent = terminal.send(`${HELD}; (exit 3)\n`, 60);
  await machine.held();
  relay.cut();
  machine.release();

  assert.equal((await sent).state?.exitCode, 3);
  await terminal.send("true\n", 60);
  assert.equal(machine.read("began"), "once\n");
});

test("a driver with a higher epoch goes on typing, and the one before it is fenced", async (t) => {
  const machine = new Machine(t);
  const { address } = await machine.executor();
  const open = (epoch: bigint) =>
    machine.own(new Executor(address, { token: TOKEN })).open({ requestId: "shared", epoch });
  const first = await open(1n);
  await first.send("echo first >> log\n", 60);

  await (await open(2n)).send("echo second >> log\n", 60);

  await assert.rejects(first.send("echo late >> log\n"), (error) => reasonOf(error) === "FENCED");
  assert.equal(machine.read("log"), "first\nsecond\n");
});

test("a request that is wrong is refused with its cause, and is not tried again", async (t) => {
  const machine = new Machine(t);
  const options = { token: TOKEN, retrySeconds: Infinity };
  const executor = machine.own(new Executor((await machine.executor()).address, options));
  const terminal = await executor.open();

  await assert.rejects(executor.open({ columns: 1 }), { code: Code.InvalidArgument, message: /columns/ });
  await assert.rejects(terminal.read(-1), { message: /max_bytes/ });
});

test("an executor that drains refuses a new terminal at once, and serves the old", async (t) => {
  const machine = new Machine(t);
  const { address, stop } = await machine.executor("--drain-timeout", "60s");
  const executor = machine.own(new Executor(address, { token: TOKEN, retrySeconds: Infinity }));
  const terminal = await executor.open();

  const stopped = stop();
  while (!(await executor.rpc.getCapacity({})).draining);

  await assert.rejects(executor.open(), (error) => reasonOf(error) === "DRAINING");
  assert.equal((await terminal.send("(exit 5)\n", 60)).state?.exitCode, 5);
  await terminal.close();
  await stopped;
});
