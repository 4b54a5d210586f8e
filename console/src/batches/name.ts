/** A batch that was given no name has its file's path. */
export function batchName({ name, batchId }: { name: string; batchId: string }): string {
  return (name.startsWith("/") ? name.slice(name.lastIndexOf("/") + 1) : name) || batchId;
}

export function letter(index: number): string {
  return index === 0 ? "A" : "B";
}
