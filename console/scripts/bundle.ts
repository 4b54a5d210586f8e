/** Makes the four files that the binary serves. The same sources give the same bytes on any machine. */

import { build } from "esbuild";
import { readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";

import { licenceNotices } from "./notices.js";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const BANNER = "@generated from console/src by `npm run build`. Do not edit.";

export const DIST = join(ROOT, "dist");

/** The text of each file, by its name. */
export async function bundle(): Promise<Map<string, string>> {
  const { outputFiles, metafile } = await build({
    absWorkingDir: ROOT,
    entryPoints: [
      { in: "src/main.tsx", out: "console" },
      { in: "src/main.css", out: "console" },
    ],
    tsconfig: "tsconfig.json",
    outdir: "dist",
    bundle: true,
    minify: true,
    format: "esm",
    target: ["chrome120", "firefox121", "safari17"],
    legalComments: "eof",
    metafile: true,
    write: false,
  });

  const files = new Map<string, string>();
  for (const [path, output] of Object.entries(metafile.outputs)) {
    const name = basename(path);
    const code = outputFiles.find((file) => basename(file.path) === name)?.text ?? "";
    const notices = licenceNotices(ROOT, Object.keys(output.inputs));
    files.set(name, `/* ${BANNER} */\n${code}/*! Bundled libraries\n\n${notices}\n*/\n`);
  }
  for (const name of ["index.html", "icon.svg"]) {
    files.set(name, `<!-- ${BANNER} -->\n${readFileSync(join(ROOT, "src", name), "utf8")}`);
  }
  return files;
}
