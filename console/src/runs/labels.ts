/** Reads `name=value, name=value`. A comma that no other label follows is part of a value. */
export function parseLabels(text: string): Record<string, string> {
  const labels = text.trim() === "" ? [] : text.split(/,(?=[^,=]+=)/);
  return Object.fromEntries(
    labels.map((label) => {
      const at = label.indexOf("=");
      if (at < 1) {
        throw new Error(`write the label "${label.trim()}" as name=value`);
      }
      return [label.slice(0, at).trim(), label.slice(at + 1).trim()];
    }),
  );
}
