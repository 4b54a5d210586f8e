import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Agent, Code, type ConnectionOptions, Executor, reasonOf } from "../src/index.js";
import { Machine, TOKEN } from "./machine.js";

/** A self-signed certificate, which is its own authority. */
function certificate(machine: Machine, name: string) {
  const [certFile, keyFile] = [join(machine.root, `${name}.crt`), join(machine.root, `${name}.key`)];
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1".split(" ");
  request.push("-subj", `/CN=${name}`, "-out", certFile, "-keyout", keyFile);
  request.push("-addext", `subjectAltName=DNS:${name}`, "-addext", "basicConstraints=CA:FALSE");
  execFileSync("openssl", request, { stdio: "pipe" });
  return { certFile, keyFile, cert: readFileSync(certFile), key: readFileSync(keyFile) };
}

test("a Unix socket needs no token", async (t) => {
  const machine = new Machine(t);
  const { address } = await machine.executor(
    "--listen",
    `unix:${machine.root}/e.sock`,
    "--max-sessions",
    "1",
  );
  const executor = machine.own(new Executor(address));

  await executor.open();

  await assert.rejects(executor.open(), (error) => reasonOf(error) === "TOO_MANY_SESSIONS");
});

test("TCP needs the token, with its name or without", async (t) => {
  const machine = new Machine(t);
  const { address } = await machine.executor();
  const open = (token?: string) => machine.own(new Executor(address, { token })).open();

  await open(TOKEN);
  await open(TOKEN.split(":")[1]);
  await assert.rejects(open(), { code: Code.Unauthenticated });
  await assert.rejects(open("not-the-right-token"), { code: Code.Unauthenticated });
});

for (const transport of ["TCP", "a Unix socket"]) {
  test(`mutual TLS on ${transport} checks the certificates of both ends`, async (t) => {
    const machine = new Machine(t);
    const [server, client] = [certificate(machine, "server.test"), certificate(machine, "client.test")];
    const { address } = await machine.executor(
      ...(transport === "TCP" ? [] : ["--listen", `unix:${machine.root}/e.sock`]),
      ...["--tls-cert", server.certFile, "--tls-key", server.keyFile, "--tls-client-ca", client.certFile],
    );
    const open = (tls: ConnectionOptions["tls"]) =>
      machine.own(new Executor(address, { token: TOKEN, tls, retrySeconds: Infinity })).open();
    const good = { ca: server.cert, name: "server.test", cert: client.cert, key: client.key };

    await open(good);
    await assert.rejects(open(true), /certificate/);
    await assert.rejects(open({ ...good, name: "other.test" }), /other\.test/);
    await assert.rejects(open({ ca: server.cert, name: "server.test" }), /cannot reach/);
    await assert.rejects(open(false), /cannot reach/);
  });
}

test("a service that never answered is not waited for", async (t) => {
  const machine = new Machine(t);
  const agent = machine.own(new Agent(`unix:${machine.root}/none.sock`, { retrySeconds: Infinity }));

  await assert.rejects(agent.get("any"), { code: Code.Unavailable, message: /cannot reach .*none\.sock/ });
});

test("a service that has gone is given up after the retry time, or when the caller says so", async (t) => {
  const machine = new Machine(t);
  const relay = await machine.relay((await machine.executor()).address);
  const connect = (retrySeconds: number) =>
    machine.own(new Executor(relay.address, { token: TOKEN, retrySeconds }));
  const patient = connect(Infinity);
  const [brief, endless] = [await connect(0.2).open(), await patient.open()];
  relay.close();

  const unending = endless.read();
  await assert.rejects(brief.read(), { code: Code.Unavailable, message: /cannot reach/ });
  await assert.rejects(endless.read(100, { signal: AbortSignal.timeout(100) }), { code: Code.Canceled });
  patient.close();
  await assert.rejects(unending, { code: Code.Canceled });
});

test("a call over the rate limit is made again", async (t) => {
  const machine = new Machine(t);
  const { address } = await machine.localAgent("--rate-limit", "1");
  const agent = machine.own(new Agent(address, { token: TOKEN }));
  const reasons = async (call: () => Promise<unknown>) =>
    new Set(await Promise.all([1, 2, 3].map(() => call().catch(reasonOf))));

  assert.ok((await reasons(() => agent.rpc.getRun({ runId: "none" }))).has("RATE_LIMITED"));
  assert.deepEqual(await reasons(() => agent.get("none")), new Set(["RUN_NOT_FOUND"]));
});

test("a bad address or token is refused by name, and the token is not shown", () => {
  for (const address of ["", "host", "http://host:1", "unix:", "host:99999", "exec:ssh host"]) {
    assert.throws(() => new Agent(address), /is not an address/);
  }
  assert.throws(() => new Agent("unix:a", { token: "sec\nret" }), {
    message: "a token is one or more printable ASCII characters",
  });
});
