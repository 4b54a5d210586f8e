export { Code, ConnectError } from "@connectrpc/connect";
export { Agent, type Applied, type BatchFile, type Diff, type EventOptions } from "./agent.js";
export type { BatchResult } from "./batch.js";
export type { CallOptions, ConnectionOptions, TlsOptions } from "./connection.js";
export { ApplyRefusedError, type Reason, reasonOf } from "./errors.js";
export { Executor, Terminal } from "./executor.js";
export * from "./gen/deckhand/v1/agent_pb.js";
export * from "./gen/deckhand/v1/executor_pb.js";
export type { BatchRequest, Task, TaskSettings } from "./tasks.js";
