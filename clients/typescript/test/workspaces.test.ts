import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:http2";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { test, type TestContext } from "node:test";
import { connectNodeAdapter } from "@connectrpc/connect-node";
import {
  Agent,
  ChangeKind,
  Code,
  Confirm,
  Executor,
  ExecutorService,
  Network,
  RunOutcome,
} from "../src/index.js";
import { DONE, Machine, reply, TOKEN } from "./machine.js";

/** A completed run that typed one line in each step, in a sandbox over a workdir with the file `a`. */
async function sandboxed(t: TestContext, ...lines: string[]) {
  const machine = new Machine(t);
  writeFileSync(join(machine.work, "a"), "0\n");
  mkdirSync(join(machine.work, ".git/hooks"), { recursive: true });
  const { address } = await machine.agent(...lines.map((line) => reply(line)), DONE);
  const agent = machine.own(new Agent(address, { token: TOKEN }));
  const settings = {
    model: "openai/scripted",
    workdir: machine.work,
    confirm: Confirm.NEVER,
    sandbox: true,
    network: Network.NONE,
  };
  const run = await agent.run({ task: "Edit.", settings });
  assert.equal(run.runOutcome, RunOutcome.COMPLETED, run.detail);
  return { machine, agent, run, runId: run.runId };
}

test("a sandboxed run changes nothing until it is applied", async (t) => {
  const { machine, agent, run, runId } = await sandboxed(
    t,
    "echo 1 > a",
    "seq 400000 > b; touch /tmp/outside",
  );
  assert.deepEqual([run.sandboxed, run.lentWorkdir, run.checkpointStep], [true, machine.work, run.stepsUsed]);

  const diff = await agent.diff({ runId });
  assert.deepEqual(
    diff.files.map(({ path, kind }) => [path, kind]),
    [
      ["a", ChangeKind.MODIFIED],
      ["b", ChangeKind.ADDED],
    ],
  );
  assert.match(String(diff.patch), /^-0\n\+1\n.*^\+400000\n$/ms);
  assert.ok(diff.omitted > 0);
  assert.deepEqual(
    (await agent.diff({ runId, step: 1 })).files.map(({ path }) => path),
    ["a"],
  );
  const names = await agent.diff({ runId, namesOnly: true, all: true });
  assert.ok(names.files.some(({ path }) => path === "/tmp/outside"));
  assert.equal(names.patch.length, 0);

  assert.equal(machine.read("a"), "0\n");
  assert.deepEqual(await agent.apply({ runId }), { workdir: machine.work, count: 2 });
  assert.equal(machine.read("a"), "1\n");
});

test("an apply that is refused throws", async (t) => {
  const hook = ".git/hooks/pre-commit";
  const { machine, agent, runId } = await sandboxed(t, `echo 1 > a; echo true > ${hook}`);
  await assert.rejects(agent.apply({ runId }), {
    name: "ApplyRefusedError",
    gitConfig: [hook],
    message: /allowGitConfig/,
  });

  writeFileSync(join(machine.work, "a"), "mine\n");
  await assert.rejects(agent.apply({ runId, allowGitConfig: true }), { conflicts: ["a"] });
  assert.deepEqual(readdirSync(join(machine.work, ".git/hooks")), []);

  await agent.apply({ runId, allowGitConfig: true, exclude: ["a"] });
  assert.deepEqual([machine.read("a"), machine.read(hook)], ["mine\n", "true\n"]);
});

test("a terminal in a sandbox changes nothing", async (t) => {
  const machine = new Machine(t);
  const executor = machine.own(new Executor((await machine.executor()).address, { token: TOKEN }));
  const terminal = await executor.open({ workdir: machine.work, sandbox: { network: Network.NONE } });

  assert.equal((await terminal.send("touch new\n", 60)).state?.exitCode, 0);
  assert.deepEqual(readdirSync(machine.work), []);
  await terminal.close();
});

test("a terminal that got no sandbox is closed and refused", async (t) => {
  const machine = new Machine(t);
  const { rpc } = machine.own(new Executor((await machine.executor()).address, { token: TOKEN }));
  // It passes calls on, less the field that an older executor does not know.
  const adapter = connectNodeAdapter({
    routes: (router) =>
      router.service(ExecutorService, {
        openSession: (request) => rpc.openSession({ ...request, sandbox: undefined }),
        reattach: (request) => rpc.reattach(request),
        closeSession: (request) => rpc.closeSession(request),
      }),
  });
  const older = machine.own(createServer(adapter));
  await once(older.listen(0, "127.0.0.1"), "listening");
  const executor = machine.own(new Executor(`127.0.0.1:${(older.address() as AddressInfo).port}`));

  await assert.rejects(executor.open({ sandbox: {} }), { code: Code.Unimplemented, message: /too old/ });
  assert.equal((await rpc.getCapacity({})).openSessions, 0);
});
