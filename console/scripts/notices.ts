/** The licences of the packages in a bundle. Minifying drops most of the comments that hold them. */

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

const PACKAGE_FOLDER = /^.*node_modules\/(@[^/]+\/)?[^/]+/;

export function licenceNotices(root: string, inputs: string[]): string {
  const folders = new Set<string>();
  const headers = new Map<string, Set<string>>();
  for (const input of inputs.toSorted()) {
    const folder = PACKAGE_FOLDER.exec(input)?.[0];
    if (folder === undefined) {
      continue;
    }
    if (!folder.startsWith("node_modules/")) {
      throw new Error(`${input} is not from console/node_modules, so the bundle would differ by machine`);
    }
    folders.add(folder);
    const header = /^\/\/ Copyright.*\n(\/\/.*\n)*/.exec(readFileSync(join(root, input), "utf8"))?.[0];
    if (header !== undefined) {
      headers.set(folder, (headers.get(folder) ?? new Set<string>()).add(header.replace(/^\/\/ ?/gm, "")));
    }
  }
  return [...folders]
    .map((folder) => notice(join(root, folder), [...(headers.get(folder) ?? [])]))
    .join("\n\n");
}

/** A package with no licence file has its notice at the top of each source file. */
function notice(folder: string, headers: string[]): string {
  const manifest = readFileSync(join(folder, "package.json"), "utf8");
  const { name, version, license } = JSON.parse(manifest) as Record<"name" | "version" | "license", string>;
  const file = readdirSync(folder).find((entry) => /^licen[cs]e/i.test(entry));
  const text = file === undefined ? headers.join("\n") : readFileSync(join(folder, file), "utf8");
  return `== ${name} ${version}: ${license}\n\n${text.replaceAll("\r", "").replaceAll("*/", "* /")}`.trim();
}
