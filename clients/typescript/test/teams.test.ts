import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test, type TestContext } from "node:test";
import { Agent, Grade, reasonOf, Role } from "../src/index.js";
import { DONE, Machine } from "./machine.js";

const ACCESS = `
[teams.blue]
max_runs = 3
runners = ["ci"]
admins = ["ops"]

[teams.green]
max_monthly_cost = 0.000001
runners = ["qa"]

[ceilings]
max_steps = 7

[prices]
"openai/scripted" = "input=1,output=1"
`;

const task = "Finish.";
const tasks = [{ id: "a", task, settings: { check: "true" } }];
const settings = { model: "openai/scripted" };

/** A client for each token of a service with an access file. */
async function serve(t: TestContext) {
  const machine = new Machine(t);
  const tokenOf = (name: string) => `${name}:${name.repeat(8)}`;
  const tokens = join(machine.root, "tokens");
  const access = join(machine.root, "access.toml");
  writeFileSync(tokens, ["ci", "ops", "qa"].map(tokenOf).join("\n"));
  writeFileSync(access, ACCESS);
  const open = await machine.agent(DONE);
  await open.stop();
  const { address } = await open.another(
    "--listen",
    "127.0.0.1:0",
    "--token-file",
    tokens,
    "--access",
    access,
  );
  const client = (name: string) => machine.own(new Agent(address, { token: tokenOf(name) }));
  return { ci: client("ci"), ops: client("ops"), qa: client("qa") };
}

async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const seen = [];
  for await (const item of items) seen.push(item);
  return seen;
}

test("a caller learns its team and limits, and its runs have them", async (t) => {
  const { ci } = await serve(t);
  const { name, team, role, maxRuns, ceilings } = await ci.caller();
  assert.deepEqual([name, team, role, maxRuns, ceilings?.maxSteps], ["ci", "blue", Role.RUNNER, 3, 7]);
  const run = await ci.run({ task, settings });
  assert.deepEqual([run.team, run.budgets?.maxSteps], ["blue", 7]);
});

test("an admin reads the audit log of a deleted run", async (t) => {
  const { ci, ops } = await serve(t);
  const { runId } = await ci.run({ task, settings });
  await ci.run({ task, settings });
  await ops.deleteRuns({ runId });
  const logged = async (request: Parameters<Agent["auditRecords"]>[0]) =>
    (await all(ops.auditRecords(request))).map(({ by, action }) => `${by} ${action}`);

  assert.deepEqual(await logged({ pageSize: 1 }), ["ops deleted", "ci started", "ci started"]);
  assert.deepEqual(await logged({ runId }), ["ops deleted", "ci started"]);
  assert.deepEqual(await logged({ by: "ops" }), ["ops deleted"]);
  await assert.rejects(all(ci.auditRecords()), (error) => reasonOf(error) === "NOT_ALLOWED");
});

test("a team's batches are listed newest first", async (t) => {
  const { ci, qa } = await serve(t);
  for (const name of ["old", "new"]) await ci.batch({ name, tasks, settings });
  const names = (await all(ci.batches({ pageSize: 1 }))).map(({ name }) => name);
  assert.deepEqual(names, ["new", "old"]);
  assert.deepEqual(await all(qa.batches()), []);
});

test("a spent quota cuts a batch short unscored, and refuses a start", async (t) => {
  const { qa } = await serve(t);
  const { capped, report } = await qa.batch({ name: "suite", tasks, settings });
  assert.deepEqual([capped, report.tasks[0]?.attempts[0]?.grade], [1, Grade.NOT_SCORED]);
  await assert.rejects(qa.start({ task, settings }), (error) => reasonOf(error) === "QUOTA_EXCEEDED");
});
