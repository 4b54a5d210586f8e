import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http2";
import type { AddressInfo } from "node:net";
import { test } from "node:test";
import { connectNodeAdapter } from "@connectrpc/connect-node";
import { Agent, AgentService, Code, type Run, RunOutcome } from "../src/index.js";
import { DONE, HELD, Machine, reply, TOKEN } from "./machine.js";

async function ids(runs: AsyncIterable<Run>): Promise<string[]> {
  const seen = [];
  for await (const { runId } of runs) seen.push(runId);
  return seen;
}

test("runs are found, cancelled and deleted by filter", async (t) => {
  const machine = new Machine(t);
  const agent = machine.own(new Agent((await machine.agent(reply(HELD), DONE)).address, { token: TOKEN }));
  const settings = { model: "openai/scripted", workdir: machine.work };
  const { runId: red } = await agent.start({ task: "Paint the door.", settings, labels: { team: "red" } });
  const { runId: blue } = await agent.start({ task: "Paint the wall.", settings, labels: { team: "blue" } });
  await machine.held();

  await assert.rejects(agent.cancelRuns({ labels: {} }), /say which runs/);
  assert.deepEqual(await agent.cancelRuns({ labels: { team: "red" } }), [red]);
  machine.release();
  assert.equal((await agent.wait(red)).runOutcome, RunOutcome.CANCELLED);
  assert.equal((await agent.wait(blue)).runOutcome, RunOutcome.COMPLETED);

  const filter = { search: "paint" };
  assert.deepEqual(await ids(agent.list({ filter, pageSize: 1 })), [blue, red]);
  assert.deepEqual(await ids(agent.list({ filter: { search: "the DOOR" } })), [red]);

  await assert.rejects(agent.deleteRuns({ filter: {} }), { code: Code.InvalidArgument });
  assert.deepEqual((await agent.deleteRuns({ filter, dryRun: true })).runIds, [blue, red]);
  assert.equal((await agent.deleteRuns({ filter, runOutcome: RunOutcome.CANCELLED })).deleted, 1);
  assert.deepEqual(await ids(agent.list()), [blue]);
  assert.deepEqual((await agent.deleteRuns({ runId: "last" })).runIds, [blue]);
});

test("a service that ignores a filter is refused", async (t) => {
  const machine = new Machine(t);
  const adapter = connectNodeAdapter({
    routes: (router) => router.service(AgentService, { listRuns: () => ({ runs: [{ runId: "any" }] }) }),
  });
  const older = machine.own(createServer(adapter));
  await once(older.listen(0, "127.0.0.1"), "listening");
  const agent = machine.own(new Agent(`127.0.0.1:${(older.address() as AddressInfo).port}`));
  const refusal = { code: Code.Unimplemented, message: /too old to filter/ };

  assert.deepEqual(await ids(agent.list()), ["any"]);
  await assert.rejects(ids(agent.list({ filter: { search: "word" } })), refusal);
  await assert.rejects(agent.cancelRuns({ batch: "suite" }), refusal);
});
