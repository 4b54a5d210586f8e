import assert from "node:assert/strict";
import { mkdirSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { test, type TestContext } from "node:test";
import {
  Agent,
  Code,
  Confirm,
  Decision,
  type Event,
  IncompleteReason,
  reasonOf,
  RunOutcome,
} from "../src/index.js";
import { DONE, HELD, Machine, reply, TOKEN } from "./machine.js";

const task = "Do the task.";

/** `agent` is connected through `relay`, and `direct` is not. */
async function serve(t: TestContext, ...script: string[]) {
  const machine = new Machine(t);
  const service = await machine.agent(...script);
  const { address } = service;
  const relay = await machine.relay(address);
  const connect = (to: string) => machine.own(new Agent(to, { token: TOKEN }));
  const settings = { model: "openai/scripted", workdir: machine.work };
  return { machine, service, relay, settings, agent: connect(relay.address), direct: connect(address) };
}

async function all(events: AsyncIterable<Event>): Promise<Event[]> {
  const seen = [];
  for await (const event of events) seen.push(event);
  return seen;
}

test("a run does its task, and exports as ATIF", async (t) => {
  const { machine, agent, settings } = await serve(t, reply("echo $((6 * 7)) > answer"), DONE);

  const run = await agent.run({ task, settings, labels: { suite: "node" } });

  assert.deepEqual([run.runOutcome, run.stepsUsed, run.startedBy], [RunOutcome.COMPLETED, 3, "tests"]);
  assert.deepEqual(run.labels, { suite: "node" });
  assert.equal(machine.read("answer"), "42\n");
  const [file] = (await agent.export({ runId: run.runId })).values();
  const trajectory = JSON.parse(String(file)) as { steps: { source: string }[] };
  assert.deepEqual(
    trajectory.steps.map((step) => step.source),
    ["user", "agent", "agent", "agent"],
  );
});

test("a misspelt setting or field is refused by name, and no run starts", async (t) => {
  const { agent, settings } = await serve(t, DONE);
  const misspelt = { ...settings, max_steps: 1 };
  const refusal = { name: "TypeError", message: "max_steps is not a setting; did you mean maxSteps?" };

  await assert.rejects(agent.run({ task, settings: misspelt }), refusal);
  await assert.rejects(agent.resume({ runId: "any", settings: misspelt }), refusal);
  await assert.rejects(agent.fork({ runId: "any", settings: misspelt }), refusal);
  const misplaced = { task, settings, maxSteps: 1 };
  await assert.rejects(agent.start(misplaced), /maxSteps is not a field of StartRunRequest/);
  assert.deepEqual((await agent.rpc.listRuns({})).runs, []);
});

test("events come once each and in order, though the connection breaks after every one", async (t) => {
  const { machine, relay, agent, direct, settings } = await serve(t, reply(HELD), reply("true"), DONE);
  const { runId } = await agent.start({ task, settings });

  const seen = [];
  for await (const event of agent.events(runId)) {
    seen.push(event);
    relay.cut();
    if (event.kind.case === "reply") machine.release();
  }

  assert.equal(seen.at(-1)?.kind.case, "completed");
  assert.deepEqual(seen, await all(direct.events(runId)));
  assert.deepEqual(await all(agent.events(runId, { cursor: seen[1]?.cursor })), seen.slice(2));
});

test("events go on across a restart of the service", async (t) => {
  const { machine, service, relay, agent, settings } = await serve(t, reply(HELD), DONE);
  const { runId } = await agent.start({ task, settings });
  const watched = all(agent.events(runId));
  await machine.held();

  await service.stop();
  relay.leadTo((await service.another()).address);
  machine.release();

  const seen = await watched;
  assert.equal(seen.at(-1)?.kind.case, "completed");
  assert.deepEqual(seen, await all(agent.events(runId)));
  assert.equal(machine.read("began"), "once\n");
});

test("a start whose answer is lost makes one run", async (t) => {
  const { machine, relay, agent, direct, settings } = await serve(t, reply(HELD), DONE);
  await agent.rpc.listRuns({});
  relay.loseAnswers();

  const started = agent.start({ task, settings });
  await machine.held();
  relay.cut();

  const { runId } = await started;
  assert.deepEqual(
    (await direct.rpc.listRuns({})).runs.map((run) => run.runId),
    [runId],
  );
});

test("a spent budget is a result, from which a resume and a fork both go on", async (t) => {
  const { agent, settings } = await serve(t, reply("true"), DONE);
  const { runId, incompleteReason } = await agent.run({ task, settings: { ...settings, maxSteps: 1 } });
  assert.equal(incompleteReason, IncompleteReason.MAX_STEPS);

  const fork = await agent.fork({ runId, settings: { maxSteps: 9 } });
  const { cursor } = await agent.resume({ runId, settings: { maxSteps: 9 } });

  const events = await all(agent.events(runId, { cursor }));
  assert.deepEqual(
    events.flatMap(({ kind }) => (kind.case === "reply" ? [kind.value.step] : [])),
    [2, 3],
  );
  const forked = await agent.wait(fork.run.runId);
  assert.deepEqual([forked.runOutcome, forked.forkedFrom], [RunOutcome.COMPLETED, runId]);
});

test("pending commands are typed only once they are approved", async (t) => {
  const { machine, agent, settings } = await serve(t, reply("echo yes > approved"), DONE);
  const { runId, pendingCommands } = await agent.run({
    task,
    settings: { ...settings, confirm: Confirm.ALWAYS },
  });
  assert.equal(pendingCommands[0]?.keystrokes, "echo yes > approved\n");
  assert.throws(() => machine.read("approved"), /ENOENT/);

  await agent.resume({ runId, decision: Decision.APPROVE });

  assert.equal((await agent.wait(runId)).runOutcome, RunOutcome.COMPLETED);
  assert.equal(machine.read("approved"), "yes\n");
});

test("an approval can allow its rule for the rest of the run", async (t) => {
  const { machine, agent, settings } = await serve(t, reply("rm -r one"), reply("rm -r two"), DONE);
  for (const name of ["one", "two"]) mkdirSync(join(machine.work, name));
  const { runId, pendingRule } = await agent.run({ task, settings });
  assert.equal(pendingRule, "recursive delete");

  await agent.resume({ runId, decision: Decision.APPROVE_RULE });

  assert.equal((await agent.wait(runId)).runOutcome, RunOutcome.COMPLETED);
  assert.deepEqual(readdirSync(machine.work), []);
});

test("a live run is told once for each request id, and a stopped one refuses", async (t) => {
  const { machine, agent, settings } = await serve(t, reply(HELD), DONE);
  const { runId } = await agent.start({ task, settings });
  await machine.held();

  await agent.tell({ runId, message: "Use tabs.", requestId: "tabs" });
  await agent.tell({ runId, message: "Use tabs.", requestId: "tabs" });
  await agent.tell({ runId, message: "Be brief." });
  machine.release();

  const notes = (await all(agent.events(runId))).flatMap(({ kind }) =>
    kind.case === "note" ? [kind.value.text] : [],
  );
  assert.deepEqual(notes.join().match(/Use tabs|Be brief/g), ["Use tabs", "Be brief"]);
  await assert.rejects(
    agent.tell({ runId, message: "Too late." }),
    (error) => reasonOf(error) === "RUN_HAS_STOPPED",
  );
});

test("a signal ends the watch, and only a cancel ends the run", async (t) => {
  const { machine, agent, settings } = await serve(t, reply(HELD), DONE);
  const { runId } = await agent.start({ task, settings });
  const watch = new AbortController();
  const watched = all(agent.events(runId, { signal: watch.signal }));
  await machine.held();

  watch.abort();
  await assert.rejects(watched, { code: Code.Canceled });
  await assert.rejects(
    agent.rpc.deleteRuns({ which: { case: "runId", value: runId } }),
    (error) => reasonOf(error) === "RUN_IS_ACTIVE",
  );

  await agent.cancel(runId);
  assert.equal((await agent.wait(runId)).runOutcome, RunOutcome.CANCELLED);
});

test("a refusal carries its reason, from a call and from a stream", async (t) => {
  const { machine, agent, settings } = await serve(t, DONE);
  const elsewhere = { ...settings, executor: `unix:${machine.root}/other.sock` };

  await assert.rejects(
    agent.start({ task, settings: elsewhere }),
    (error) => reasonOf(error) === "NOT_ALLOWED",
  );
  await assert.rejects(all(agent.events("none")), (error) => reasonOf(error) === "RUN_NOT_FOUND");
  assert.equal(reasonOf(new Error("not a service's")), undefined);
});
