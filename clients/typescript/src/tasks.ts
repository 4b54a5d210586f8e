/** What a batch is asked to do, and each of its tasks as a request. */

import { create, merge, type MessageInitShape } from "@bufbuild/protobuf";
import {
  type RunSettings,
  RunSettingsSchema,
  type StartRunRequest,
  StartRunRequestSchema,
} from "./gen/deckhand/v1/agent_pb.js";
import { Digests, type LocalInput } from "./inputs.js";
import { createChecked, refuseOtherFields } from "./requests.js";

/** The settings that may differ between the tasks of a batch. */
const TASK_SETTINGS = [
  "workdir",
  "image",
  "env",
  "setup",
  "check",
  "maxSteps",
  "maxTotalTokens",
  "maxCost",
  "maxTimeSeconds",
  "maxCommandTimeSeconds",
] as const;

export type TaskSettings = Partial<Pick<RunSettings, (typeof TASK_SETTINGS)[number]>>;

/** One task of a batch. Its `env`, `labels` and `copyIn` add to the batch's. Its other settings replace them. */
export interface Task {
  /** Names it in reports, and finds its earlier runs. */
  id: string;
  task: string;
  settings?: TaskSettings;
  labels?: Record<string, string>;
  copyIn?: Record<string, string>;
}

export interface BatchRequest {
  /** The same name and model give the same batch, whose runs are reused if they still stand. */
  name: string;
  tasks: readonly Task[];
  /** How many runs each task gets. Default: 1. */
  attempts?: number;
  /** How many runs go on at once. Default: 4. */
  concurrency?: number;
  /** The most US dollars for all the runs that the batch has ever had. */
  maxBatchCost?: number;
  /** Start new runs in place of those that failed. */
  retryFailed?: boolean;
  settings?: MessageInitShape<typeof RunSettingsSchema>;
  labels?: Record<string, string>;
  /** From local files and folders to the folders, relative to the workdir, that they go into. */
  copyIn?: Record<string, string>;
}

const TASK_FIELDS: (keyof Task)[] = ["id", "task", "settings", "labels", "copyIn"];
const BATCH_FIELDS: (keyof BatchRequest)[] = [
  "name",
  "tasks",
  "attempts",
  "concurrency",
  "maxBatchCost",
  "retryFailed",
  "settings",
  "labels",
  "copyIn",
];

/** A task, laid over what its batch shares. */
export interface PreparedTask {
  id: string;
  /** Without its inputs, since an upload serves only one run. */
  run: StartRunRequest;
  inputs: LocalInput[];
  inputsDigest: string;
}

/** Checks the request's fields, and reads its inputs. */
export async function prepareTasks(batch: BatchRequest): Promise<PreparedTask[]> {
  refuseOtherFields(batch, BATCH_FIELDS, "a field of a batch");
  const shared = createChecked(RunSettingsSchema, batch.settings ?? {});
  const digests = new Digests();
  const prepared: PreparedTask[] = [];
  for (const task of batch.tasks) {
    refuseOtherFields(task, TASK_FIELDS, "a field of a task");
    refuseOtherFields(task.settings ?? {}, TASK_SETTINGS, "a setting of a task");
    const settings = create(RunSettingsSchema);
    merge(RunSettingsSchema, settings, shared);
    merge(RunSettingsSchema, settings, create(RunSettingsSchema, task.settings));
    const labels = { ...batch.labels, ...task.labels };
    const run = create(StartRunRequestSchema, { task: task.task, settings, labels });
    const inputs = [...Object.entries(batch.copyIn ?? {}), ...Object.entries(task.copyIn ?? {})];
    prepared.push({ id: task.id, run, inputs, inputsDigest: await digests.of(inputs) });
  }
  return prepared;
}
