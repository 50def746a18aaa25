/** Waits for any queue of a topic to grow. All who wait on one topic of one broker share one long poll. */
import { sleep, systemClock } from "../runtime/clock.ts";
import { deferred } from "../runtime/deferred.ts";
import { hasCode } from "../runtime/errors.ts";
import type { Keelmq, ReadOptions, TopicInfo } from "./types.ts";

/** Short enough for the idle limits of proxies. It is also the rhythm of a quiet stream's heartbeats. */
const WATCH_MS = 15_000;
/** A broker that is stopping answers a long poll at once, which must not make its callers spin. */
const PAUSE_MS = 50;

export type Source = Pick<Keelmq, "read" | "topic">;

export interface WatchingRead extends ReadOptions {
  /** The read ends, with no messages, as soon as the topic's `totalOf` is not this. */
  readonly whileTotal?: number | undefined;
}

interface Watch {
  readonly waiters: Set<PromiseWithResolvers<TopicInfo>>;
  readonly unwanted: AbortController;
}

const watchesBySource = new WeakMap<Source, Map<string, Watch>>();

/** It grows with every message, in any queue. */
export function totalOf({ queues }: Pick<TopicInfo, "queues">): number {
  return queues.reduce((sum, { maxOffset }) => sum + maxOffset, 0);
}

/** Resolves to the topic as it is once it has more than `known` shows, or after a quiet while. */
export async function watchTopic(mq: Source, known: TopicInfo, signal?: AbortSignal): Promise<TopicInfo> {
  signal?.throwIfAborted();
  const watches = watchesBySource.get(mq) ?? new Map<string, Watch>();
  watchesBySource.set(mq, watches);
  const key = `${totalOf(known)} ${known.name}`;
  const watch = watches.get(key) ?? startWatch(mq, known, () => watches.delete(key));
  watches.set(key, watch);
  const waiter = deferred<TopicInfo>();
  const leave = (): void => {
    waiter.reject(signal?.reason);
    watch.waiters.delete(waiter);
    if (watch.waiters.size === 0) watch.unwanted.abort();
  };
  watch.waiters.add(waiter);
  signal?.addEventListener("abort", leave);
  try {
    return await waiter.promise;
  } finally {
    signal?.removeEventListener("abort", leave);
  }
}

/** `onEnd` is called once, before any waiter goes on. */
function startWatch(mq: Source, known: TopicInfo, onEnd: () => void): Watch {
  const watch: Watch = { waiters: new Set(), unwanted: new AbortController() };
  const { signal } = watch.unwanted;
  signal.addEventListener("abort", onEnd);
  const end = (answer: (waiter: PromiseWithResolvers<TopicInfo>) => void): void => {
    if (signal.aborted) return;
    signal.removeEventListener("abort", onEnd);
    onEnd();
    watch.waiters.forEach(answer);
  };
  poll(mq, known, signal).then(
    (info) => end((waiter) => waiter.resolve(info)),
    (error: unknown) => end((waiter) => waiter.reject(error)),
  );
  return watch;
}

async function poll(mq: Source, known: TopicInfo, signal: AbortSignal): Promise<TopicInfo> {
  const startedAtMs = systemClock.elapsed();
  const whileTotal = totalOf(known);
  const offset = known.queues[0]?.maxOffset;
  const options: WatchingRead = { offset, limit: 1, wait: WATCH_MS, whileTotal, signal };
  await mq.read(known.name, options).catch((error: unknown) => {
    // Version 0.1.0 refuses `whileTotal`, and so is asked again after each pause.
    if (!hasCode(error, "invalid_request")) throw error;
  });
  const info = await mq.topic(known.name);
  if (totalOf(info) === whileTotal && systemClock.elapsed() - startedAtMs < PAUSE_MS)
    await sleep(systemClock, PAUSE_MS, signal);
  return info;
}
