/** A topic's own `maxSize`. */
import { BrokerError } from "../../runtime/errors.ts";
import { formatSize } from "../../runtime/units.ts";
import type { MessageStore } from "../../store/message-store.ts";
import type { ConsumeQueue } from "../../store/queues/consume-queue.ts";
import { visibleOffsets } from "../../store/reading/sizes.ts";
import type { Rules } from "../topics/policy.ts";
import type { Limits } from "./hider.ts";

/** A ring buffer is cut back to between these shares of its limit, so that not every send has to cut it. */
const KEPT_SHARE = { least: 7 / 8, most: 15 / 16 };

export async function bytesOf({ sizes }: MessageStore, queues: readonly ConsumeQueue[]): Promise<number> {
  let bytes = 0;
  for (const queue of queues) bytes += (await sizes.of(queue)).bytes;
  return bytes;
}

export async function limitsAt(
  { reader }: MessageStore,
  queues: readonly ConsumeQueue[],
  logOffset: number,
): Promise<Limits> {
  const limits = new Map<ConsumeQueue, number>();
  for (const queue of queues)
    limits.set(queue, Math.min(queue.maxOffset, await reader.offsetFrom(queue, logOffset)));
  return limits;
}

/** Where to cut a topic's oldest messages off, over all its queues, so that the rest fit. The newest always stays. */
export async function limitsToFit(
  store: MessageStore,
  queues: readonly ConsumeQueue[],
  maxSize: number,
): Promise<Limits> {
  let [low, high] = [0, Math.max(...queues.map(({ lastLogOffset }) => lastLogOffset))];
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    let bytes = 0;
    for (const [queue, limit] of await limitsAt(store, queues, middle))
      bytes += (
        await store.sizes.within(
          queue,
          visibleOffsets(queue, queue.nextOffset).within(limit, queue.nextOffset),
        )
      ).bytes;
    if (bytes > maxSize * KEPT_SHARE.most) low = middle + 1;
    else [low, high] = [bytes >= maxSize * KEPT_SHARE.least ? middle : low, middle];
  }
  return limitsAt(store, queues, high);
}

export function topicFull(name: string, maxSize: number, rules: Rules): BrokerError {
  const { keepsUnconsumed, compacts, whenFull, retentionMs } = rules;
  const refuses = whenFull === "refuse";
  const remedies = [
    keepsUnconsumed && "let its groups catch up",
    refuses && retentionMs > 0 && "shorten its retention",
    refuses && !compacts && "set its whenFull to drop-oldest",
    compacts ? "erase some of its order keys" : "purge it",
  ].filter(Boolean);
  return new BrokerError("store_full", {
    problem: `The topic ${name} is full: its maxSize is ${formatSize(maxSize)}`,
    remedy: `${remedies.join(", ")}, or raise its maxSize`,
    details: { topic: name },
  });
}
