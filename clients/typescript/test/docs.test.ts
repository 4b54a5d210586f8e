/** Runs the manual's examples. A `text` block gives lines that the example before it must print. */

import assert from "node:assert/strict";
import { execFile, spawnSync } from "node:child_process";
import { cpSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { test, type TestContext } from "node:test";
import { DONE, Machine, reply, REPOSITORY, TOKEN } from "./machine.js";

const PACKAGE = join(REPOSITORY, "clients/typescript");

interface Example {
  language: string;
  code: string;
  prints: string[];
}

function examples(page: string): Example[] {
  const found: Example[] = [];
  const markdown = readFileSync(join(REPOSITORY, "docs", page), "utf8");
  for (const [, language = "", code = ""] of markdown.matchAll(/^```(\w*)\n(.*?)^```$/gms)) {
    if (language === "text") found.at(-1)?.prints.push(...code.trim().split("\n"));
    else found.push({ language, code, prints: [] });
  }
  assert.ok(found.length > 0, `${page} has no examples`);
  return found;
}

function assertPrinted(output: string, { code, prints }: Example): void {
  const missing = prints.filter((line) => !output.split("\n").includes(line));
  assert.deepEqual(missing, [], `${code}\nprinted:\n${output}`);
}

/** What the pages say that a reader has: a clone, a project, and both services. */
async function reader(t: TestContext) {
  const machine = new Machine(t);
  const [source, project] = [join(machine.root, "source"), join(machine.root, "project")];
  for (const folder of ["proto", "clients/typescript"]) {
    const filter = (path: string) => !["node_modules", "dist"].includes(basename(path));
    cpSync(join(REPOSITORY, folder), join(source, folder), { recursive: true, filter });
  }
  mkdirSync(project);
  writeFileSync(join(project, "package.json"), '{"type": "module"}');
  const { address, executor } = await machine.agent(reply("echo $((6 * 7)) > answer.txt"), DONE);
  const env = {
    // Less what `npm test` sets, which would point the examples' own npm at this package.
    ...Object.fromEntries(
      Object.entries(process.env).filter(([name]) => !/^npm_(config_(local_)?prefix|package_)/.test(name)),
    ),
    PATH: `${process.env.PATH ?? ""}:${PACKAGE}/node_modules/.bin`,
    npm_config_prefer_offline: "true",
    npm_config_audit: "false",
    DECKHAND_SOURCE: source,
    DECKHAND_SERVER: address,
    DECKHAND_EXECUTOR: executor,
    DECKHAND_TOKEN: TOKEN.split(":")[1],
  };
  const shell = (script: string) =>
    new Promise<string>((resolve, reject) => {
      execFile("bash", ["-euo", "pipefail", "-c", script], { cwd: project, env }, (error, stdout) => {
        if (error) reject(new Error(error.message + stdout));
        else resolve(stdout);
      });
    });
  return { project, shell };
}

const skip = spawnSync("grpcurl", ["-version"]).error && "grpcurl is not on PATH";

test("the examples of api.md run as one shell session", { skip }, async (t) => {
  const { shell } = await reader(t);
  const all = examples("api.md");
  assert.deepEqual(new Set(all.map(({ language }) => language)), new Set(["sh"]));

  const outputs = (await shell(all.map(({ code }) => code).join("printf '\\0'\n"))).split("\0");

  for (const [index, example] of all.entries()) assertPrinted(outputs[index] ?? "", example);
});

test("the examples of typescript.md compile and run against the installed package", async (t) => {
  const { project, shell } = await reader(t);
  const [install, ...programs] = examples("typescript.md");
  assert.ok(install);
  await shell(install.code);
  for (const [index, { code }] of programs.entries()) writeFileSync(join(project, `${index}.ts`), code);

  await shell(
    `tsc --strict --module nodenext --types node --typeRoots '${PACKAGE}/node_modules/@types' *.ts`,
  );

  for (const [index, example] of programs.entries()) assertPrinted(await shell(`node ${index}.js`), example);
  assert.match(readFileSync(join(project, "report.html"), "utf8"), /6 times 7/);
});
