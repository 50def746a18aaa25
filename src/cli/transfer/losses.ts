/** Tells whether a topic lost messages before an export had read them. */
import type { Keelmq, Message, TopicInfo } from "../../api/types.ts";
import { BrokerError, hasCode } from "../../runtime/errors.ts";

/** A queue's offsets from `from` up to, but not with, `to`. */
export interface Gap {
  readonly queue: number;
  readonly from: number;
  readonly to: number;
}

/** Which of a topic's offsets have been read. */
export class Coverage {
  readonly #topic: TopicInfo;
  readonly #nextOffsets: number[];
  readonly #gaps: Gap[] = [];
  #first: Message | undefined;

  constructor(topic: TopicInfo) {
    this.#topic = topic;
    this.#nextOffsets = topic.queues.map(({ minOffset }) => minOffset);
  }

  add(message: Message): void {
    this.#first ??= message;
    this.#skipTo(message.queue, message.offset);
    this.#nextOffsets[message.queue] = message.offset + 1;
  }

  /** A gap that the queue has not expired is no loss: a repair leaves such gaps. */
  async check(mq: Keelmq): Promise<void> {
    const { name, queues } = this.#topic;
    for (const { queue, maxOffset } of queues) this.#skipTo(queue, maxOffset);
    const now = await mq.topic(name);
    checkNotShrunk(this.#topic, now);
    if (this.#first && (await isReplaced(mq, this.#first))) throw madeAgain(name);
    const expired = this.#gaps.filter(({ queue, from }) => from < (now.queues[queue]?.minOffset ?? 0));
    if (expired.length > 0) throw expiredUnread(name, expired);
  }

  #skipTo(queue: number, to: number): void {
    const from = this.#nextOffsets[queue] ?? 0;
    if (from < to) this.#gaps.push({ queue, from, to });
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
