import assert from "node:assert/strict";
import { chmodSync, linkSync, mkdirSync, symlinkSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test, type TestContext } from "node:test";
import { Agent, type BatchResult, Code, Grade, reasonOf, type Task } from "../src/index.js";
import { DONE, HELD, Machine, reply, TOKEN } from "./machine.js";

const name = "suite";
const PASSES: Task = { id: "passes", task: "Pass.", settings: { check: "true" } };
const FAILS: Task = { id: "fails", task: "Fail.", settings: { check: "false" } };

async function serve(t: TestContext, ...script: string[]) {
  const machine = new Machine(t);
  const agent = machine.own(new Agent((await machine.agent(...script)).address, { token: TOKEN }));
  return { machine, agent, settings: { model: "openai/scripted", workdir: machine.work } };
}

/** Those that are not zero. */
function counts({ started, reused, resumed, replaced, capped }: BatchResult) {
  const all = Object.entries({ started, reused, resumed, replaced, capped });
  return Object.fromEntries(all.filter(([, count]) => count > 0));
}

function cells({ report }: BatchResult) {
  return report.tasks.flatMap((task) => task.attempts);
}

test("a batch gives its figures, is reused, retries its failures, and is compared and exported", async (t) => {
  const { agent, settings } = await serve(t, DONE);
  const check = 'echo 0.$DECKHAND_ATTEMPT > "$DECKHAND_SCORE_FILE"; [ $DECKHAND_ATTEMPT = 2 ]';
  const request = { name, settings, attempts: 2, tasks: [{ ...FAILS, settings: { check } }, PASSES] };

  const batch = await agent.batch(request);
  assert.deepEqual(counts(batch), { started: 4 });
  assert.deepEqual(
    cells(batch).map(({ grade, score }) => [grade, score]),
    [
      [Grade.FAILED, 0.1],
      [Grade.PASSED, 0.2],
      [Grade.PASSED, undefined],
      [Grade.PASSED, undefined],
    ],
  );
  assert.deepEqual(
    batch.report.summary?.passAtK.map(({ value }) => value),
    [0.75, 1],
  );
  assert.match(batch.warnings.join(), /^4 runs share the folder/);

  const again = await agent.batch(request);
  assert.deepEqual(
    [counts(again), again.report, again.warnings],
    [{ reused: 4 }, batch.report, batch.warnings.slice(1)],
  );
  assert.deepEqual(counts(await agent.batch({ ...request, retryFailed: true })), { reused: 3, replaced: 1 });

  await agent.batch({ name: "other", settings, tasks: [FAILS] });
  const { comparison } = await agent.report({ batch: name, other: "other" });
  assert.deepEqual([comparison?.difference, comparison?.differing[0]?.taskId], [-0.5, "fails"]);
  const { data } = await agent.exportBatch({ batch: "other" });
  assert.match(String(data), /^"batch",.*\n"other",.*"fails",.*"failed",.*\n$/);
  await assert.rejects(agent.report({ batch: "none" }), (error) => reasonOf(error) === "BATCH_NOT_FOUND");
});

test("a task is laid over the shared settings, and its inputs count by content", async (t) => {
  const { machine, agent, settings } = await serve(t, DONE);
  const data = join(machine.root, "data");
  const program = join(data, "deep/say");
  mkdirSync(join(data, "deep"), { recursive: true });
  writeFileSync(program, "echo one", { mode: 0o755 });
  linkSync(program, join(data, "@twin"));
  symlinkSync("deep/say", join(data, "link"));
  symlinkSync(program, join(machine.root, "alias"));
  const check = "echo $A $B $(data/link) $(data/@twin) $(flat/@twin) $(in/alias)";
  const task = {
    id: "a",
    task: "Look.",
    settings: { env: ["B=own"], check },
    labels: { b: "own" },
    copyIn: { [`${data}/.`]: "flat", [join(machine.root, "alias")]: "in" },
  };
  const request = {
    name,
    tasks: [task],
    settings: { ...settings, env: ["A=shared", "B=shared"], check: "false" },
    labels: { a: "shared", b: "shared" },
    copyIn: { [data]: "." },
  };

  await agent.batch(request);
  const { labels, checkOutput } = await agent.get("last");
  assert.deepEqual([labels.a, labels.b, checkOutput], ["shared", "own", "shared own one one one one\n"]);

  utimesSync(program, 0, 0);
  assert.deepEqual(counts(await agent.batch(request)), { reused: 1 });
  writeFileSync(program, "echo two");
  assert.equal(cells(await agent.batch(request))[0]?.checkOutput, "shared own two two two two\n");
  chmodSync(program, 0o644);
  assert.deepEqual(counts(await agent.batch(request)), { replaced: 1 });
});

test("a cap leaves attempts undone, and a larger one goes on", async (t) => {
  const { agent, settings } = await serve(t, DONE);
  const priced = { ...settings, price: "input=1,output=1" };
  const request = { name, tasks: [PASSES], attempts: 3, concurrency: 1, settings: priced };

  const capped = await agent.batch({ ...request, maxBatchCost: 1e-6 });
  assert.deepEqual([counts(capped), capped.report.summary?.notStarted], [{ started: 1, capped: 3 }, 2]);

  const finished = await agent.batch({ ...request, maxBatchCost: 1 });
  assert.deepEqual([counts(finished), finished.report.summary?.passed], [{ resumed: 1, started: 2 }, 3]);
});

test("a signal ends a batch with only its first runs begun, and the same call goes on", async (t) => {
  const { machine, agent, settings } = await serve(t, reply(HELD), DONE);
  const request = { name, tasks: [PASSES], attempts: 2, concurrency: 1, settings };
  const abandon = new AbortController();
  const abandoned = agent.batch(request, { signal: abandon.signal });
  await machine.held();

  abandon.abort();
  await assert.rejects(abandoned, { code: Code.Canceled });
  machine.release();

  const batch = await agent.batch(request);
  assert.deepEqual([counts(batch), batch.report.summary?.passed], [{ reused: 1, started: 1 }, 2]);
});

test("a bad task starts nothing", async (t) => {
  const { machine, agent, settings } = await serve(t, DONE);
  const other = { id: "b", task: "Do." };
  const refusals: [object, RegExp][] = [
    [PASSES, /two tasks have the id/],
    [{ ...other, task: "" }, /invalid_argument\] task "b": /],
    [{ ...other, check: "true" }, /check is not a field of a task/],
    [{ ...other, settings: { temperature: 1 } }, /temperature is not a setting of a task/],
    [{ ...other, copyIn: { [join(machine.root, "missing")]: "." } }, /ENOENT.*missing/],
  ];

  for (const [bad, message] of refusals) {
    await assert.rejects(agent.batch({ name, settings, tasks: [PASSES, bad as Task] }), { message });
  }
  await assert.rejects(agent.batch({ name, settings, tasks: [PASSES], concurrency: 0 }), RangeError);
  assert.deepEqual((await agent.rpc.listRuns({})).runs, []);
});
