/** Reads a unified diff, as git writes it, for display. */

export interface PatchLine {
  kind: "file" | "hunk" | "added" | "removed" | "context";
  text: string;
}

export function patchLines(patch: string): PatchLine[] {
  const lines: PatchLine[] = [];
  // Within a hunk, `--- x` is a removed line and no header.
  let isInHunk = false;
  for (const text of patch.split("\n")) {
    if (text.startsWith("diff --git ")) {
      isInHunk = false;
      lines.push({ kind: "file", text: /^diff --git a\/(.*) b\/\1$/.exec(text)?.[1] ?? text });
    } else if (text.startsWith("@@")) {
      isInHunk = true;
      lines.push({ kind: "hunk", text });
    } else if (isInHunk && text !== "") {
      const kind = text.startsWith("+") ? "added" : text.startsWith("-") ? "removed" : "context";
      lines.push({ kind, text });
    } else if (/^(old|new) mode /.test(text)) {
      lines.push({ kind: "hunk", text });
    }
  }
  return lines;
}
