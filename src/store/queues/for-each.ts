/** Files made side by side share the file system's journal commits. */
const QUEUES_AT_ONCE = 16;

/** Empties `queues`. It goes on past a failure, so that one bad queue holds back no other, and then throws it. */
export async function forEachQueue<T>(
  queues: T[],
  signal: AbortSignal | undefined,
  work: (queue: T) => Promise<void>,
): Promise<void> {
  const failures: unknown[] = [];
  const workThrough = async (): Promise<void> => {
    for (let queue = queues.pop(); queue && !signal?.aborted; queue = queues.pop())
      await work(queue).catch((error: unknown) => failures.push(error));
  };
  await Promise.all(Array.from({ length: Math.min(QUEUES_AT_ONCE, queues.length) }, workThrough));
  if (failures.length > 0) throw failures[0];
  signal?.throwIfAborted();
}
