/** The files that a step changed. */

import type { CallOptions } from "@connectrpc/connect";
import type { JSX } from "preact";

import { counted } from "../parts/format.js";
import { Loading, Problem, Warnings } from "../parts/states.js";
import { type ChangedFile, ChangeKind } from "../service/api.js";
import { agent } from "../service/client.js";
import { explain } from "../service/errors.js";
import { useLoaded } from "../service/loading.js";
import { type PatchLine, patchLines } from "./patch.js";

const MAX_FILES = 200;
const MAX_LINES = 2000;
const MAX_PATCH_CHARACTERS = 500_000;

const KINDS: Record<ChangeKind, [name: string, tone: string]> = {
  [ChangeKind.UNSPECIFIED]: ["changed", "quiet"],
  [ChangeKind.ADDED]: ["added", "good"],
  [ChangeKind.MODIFIED]: ["modified", "info"],
  [ChangeKind.DELETED]: ["deleted", "bad"],
};

interface Diff {
  files: ChangedFile[];
  lines: PatchLine[];
  warnings: string[];
  isCut: boolean;
}

export function Changes({ runId, step }: { runId: string; step: number }): JSX.Element {
  const { value, error } = useLoaded(String(step), (options) => loadDiff(runId, step, options));
  return (
    <section class="step-event" aria-label="Files changed">
      <h3>Files changed</h3>
      {value && <DiffView diff={value} />}
      {value?.isCut && (
        <p class="faint">
          This is the beginning. <code>{`deckhand diff ${runId} --step ${step}`}</code> prints all of it.
        </p>
      )}
      {!value &&
        (error === undefined ? <Loading what="Comparing the files" /> : <Problem text={explain(error)} />)}
    </section>
  );
}

function DiffView({ diff: { files, lines, warnings } }: { diff: Diff }): JSX.Element {
  return (
    <>
      <Warnings warnings={warnings} />
      {files.length === 0 && <p class="faint">None.</p>}
      {files.length > 0 && (
        <ul class="changed-files">
          {files.slice(0, MAX_FILES).map(({ path, kind }) => (
            <li key={path}>
              <span class={`badge ${KINDS[kind][1]}`}>{KINDS[kind][0]}</span> <code class="text">{path}</code>
            </li>
          ))}
          {files.length > MAX_FILES && (
            <li class="faint">and {counted(files.length - MAX_FILES, "other")}</li>
          )}
        </ul>
      )}
      {lines.length > 0 && (
        <div class="well mono patch" role="group" aria-label="Diff" tabIndex={0}>
          {lines.map((line, index) => (
            <div key={index} class={`text ${line.kind}`}>
              {line.text}
            </div>
          ))}
        </div>
      )}
    </>
  );
}

async function loadDiff(runId: string, step: number, options: CallOptions): Promise<Diff> {
  const decoder = new TextDecoder();
  let files: ChangedFile[] = [];
  const warnings: string[] = [];
  let patch = "";
  // Leaving the loop alone would keep the connection until the service had sent everything.
  const stream = new AbortController();
  options.signal?.addEventListener("abort", () => stream.abort());
  for await (const piece of agent.diffRun({ runId, step }, { signal: stream.signal })) {
    files = files.concat(piece.files);
    warnings.push(...piece.warnings);
    patch += decoder.decode(piece.patch, { stream: true });
    if (patch.length > MAX_PATCH_CHARACTERS) {
      stream.abort();
      break;
    }
  }
  const lines = patchLines(patch.slice(0, MAX_PATCH_CHARACTERS));
  const isCut = patch.length > MAX_PATCH_CHARACTERS || lines.length > MAX_LINES;
  return { files, lines: lines.slice(0, MAX_LINES), warnings, isCut };
}
