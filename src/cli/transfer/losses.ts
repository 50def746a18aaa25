/** Tells whether a topic lost messages before an export had read them. */
import type { Keelmq, Message, TopicInfo } from "../../api/types.ts";
import { BrokerError, hasCode } from "../../runtime/errors.ts";

/** A queue's offsets from `from` up to, but not with, `to`. */
export interface Gap {
  readonly queue: number;
  readonly from: number;
  readonly to: number;
}

/** Whether all that leaves the topic was done with: a job that its groups had settled, or a superseded value. */
export function dropsOnlyFinished({ keepUnconsumed, compact }: TopicInfo): boolean {
  return keepUnconsumed === true || compact;
}

/**
 * Which of a topic's offsets have been read. A gap is a loss only if its queue's start has passed it by the time it is
 * met: compaction, settled jobs, erasure and repair leave gaps above the start. Memory does not grow with the gaps.
 */
export class Coverage {
  readonly #mq: Keelmq;
  readonly #topic: TopicInfo;
  readonly #nextOffsets: number[];
  /** For each queue, from its first loss to the end of its last. */
  readonly #lost = new Map<number, Gap>();
  #first: Message | undefined;
  #count = 0;

  constructor(mq: Keelmq, topic: TopicInfo) {
    this.#mq = mq;
    this.#topic = topic;
    this.#nextOffsets = topic.queues.map(({ minOffset }) => minOffset);
  }

  /** For each queue, where it ended at first, or where the reading has got to if that is further. */
  get ends(): number[] {
    return Array.from(this.#nextOffsets, (next = 0, queue) =>
      Math.max(next, this.#topic.queues[queue]?.maxOffset ?? 0),
    );
  }

  /** Call it as soon as the page has been read. */
  async add(page: readonly Message[]): Promise<void> {
    this.#first ??= page[0];
    this.#count += page.length;
    const gaps = page.flatMap(({ queue, offset }) => {
      const skipped = this.#gapBefore(queue, offset);
      this.#nextOffsets[queue] = offset + 1;
      return skipped;
    });
    if (gaps.length > 0) this.#judge(gaps, await this.#mq.topic(this.#topic.name));
  }

  async check(): Promise<void> {
    const { name, queues, messages, compact } = this.#topic;
    const now = await this.#mq.topic(name);
    checkNotShrunk(this.#topic, now);
    if (this.#first && (await isReplaced(this.#mq, this.#first))) throw madeAgain(name);
    this.#judge(
      queues.flatMap(({ queue, maxOffset }) => this.#gapBefore(queue, maxOffset)),
      now,
    );
    const hasReadAll = !compact && this.#count === messages;
    if (this.#lost.size > 0 && !hasReadAll) throw expiredUnread(name, [...this.#lost.values()]);
  }

  #gapBefore(queue: number, to: number): Gap[] {
    const from = this.#nextOffsets[queue] ?? 0;
    return from < to ? [{ queue, from, to }] : [];
  }

  #judge(gaps: readonly Gap[], now: TopicInfo): void {
    if (dropsOnlyFinished(now)) return;
    for (const { queue, from, to } of gaps) {
      if (from < (now.queues[queue]?.minOffset ?? 0))
        this.#lost.set(queue, { queue, from: this.#lost.get(queue)?.from ?? from, to });
    }
  }
}

/** The queues of one topic only grow. One made again may also go on from the old offsets, which looks like expiry. */
export function checkNotShrunk(before: TopicInfo, after: TopicInfo): void {
  if (before.queues.some(({ queue, maxOffset }) => (after.queues[queue]?.maxOffset ?? -1) < maxOffset))
    throw madeAgain(before.name);
}

/** A topic that has only delayed messages has no offsets to show that it was made again, but they all go with it. */
export async function checkAnyLeft(mq: Keelmq, topic: string, delayed: readonly Message[]): Promise<void> {
  for (const { id } of delayed) {
    try {
      return void (await mq.get(id));
    } catch (error) {
      if (!hasCode(error, "message_not_found")) throw error;
    }
  }
  if (delayed.length > 0) throw madeAgain(topic);
}

export function expiredUnread(topic: string, gaps: readonly Gap[], consequence = ""): BrokerError {
  const places = gaps.map(({ queue, from, to }) => `offsets ${from} to ${to - 1} of queue ${queue}`);
  return new BrokerError("offset_expired", {
    problem: `Messages of ${topic} expired, or were deleted with the topic, before the export read them${consequence}: ${places.join(", ")}`,
    remedy: "export again, to a faster reader or with a longer retention",
  });
}

async function isReplaced(mq: Keelmq, { id, topic, queue, offset }: Message): Promise<boolean> {
  try {
    const [found] = (await mq.read(topic, { queue, offset, limit: 1 })).messages;
    return found?.offset === offset && found.id !== id;
  } catch (error) {
    if (hasCode(error, "offset_expired")) return false;
    throw error;
  }
}

function madeAgain(topic: string): BrokerError {
  return new BrokerError("topic_not_found", {
    problem: `The topic ${topic} was deleted and made again during the export, so the rest of its messages are missing`,
    remedy: "export again to get the new topic's",
  });
}
