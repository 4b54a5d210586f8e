/** Works on `limit` items at once. The first error aborts the rest, and is thrown once they have ended. */
export async function forEachConcurrently<T>(
  items: T[],
  limit: number,
  signal: AbortSignal | undefined,
  work: (item: T, signal: AbortSignal) => Promise<unknown>,
): Promise<void> {
  const failed = new AbortController();
  const signals = signal ? [signal, failed.signal] : [failed.signal];
  const waiting = items.values();
  const takeItems = async () => {
    // One for each worker, since Node warns of a signal with more than ten listeners.
    const abandoned = AbortSignal.any(signals);
    try {
      for (const item of waiting) {
        failed.signal.throwIfAborted();
        await work(item, abandoned);
      }
    } catch (error) {
      failed.abort(error);
    }
  };
  await Promise.all(Array.from({ length: Math.min(limit, items.length) }, takeItems));
  failed.signal.throwIfAborted();
}
