/** Reads all that a topic holds, while the broker goes on working. */
import { LIMITS } from "../../api/limits.ts";
import type { Keelmq, Message, TopicInfo } from "../../api/types.ts";
import { BrokerError, hasCode } from "../../runtime/errors.ts";
import { Coverage, checkAnyLeft, checkNotShrunk, dropsOnlyFinished, expiredUnread } from "./losses.ts";

const limit = LIMITS.pageMessages;

/**
 * Yields, a page at a time, each message that the topic had when `topic` was read: the queued ones in the order they
 * were stored, then the delayed ones in the order they fall due. Throws if some went before they were read.
 *
 * A delayed message can join its queue at any moment. So after each page of the delayed list, the queues' new
 * messages are read too. One that fell due before the list reached it is found there, and one that fell due after
 * is known by `Passed`.
 */
export async function* messagesOf(mq: Keelmq, topic: TopicInfo): AsyncGenerator<Message[]> {
  let ends = yield* queued(mq, topic);
  const passed = new Passed();
  let seen = topic;
  let lastPage: Message[] = [];
  let cursor: string | undefined;
  do {
    const page = await mq.delayed(topic.name, { limit, cursor });
    cursor = page.cursor;
    if (page.messages.length === 0 && cursor !== undefined) continue;
    const now = await mq.topic(topic.name);
    checkNotShrunk(seen, now);
    const listed = new Set(page.messages.map(({ id }) => id));
    for await (const arrived of between(mq, ends, now)) {
      const fired = arrived.filter((message) => message.dueAt !== undefined && !passed.has(message));
      for (const { id } of fired) listed.delete(id);
      yield fired;
    }
    await checkAnyLeft(mq, topic.name, lastPage);
    seen = now;
    ends = now.queues.map(({ maxOffset }) => maxOffset);
    lastPage = page.messages;
    yield page.messages.filter((message) => listed.has(message.id) && !passed.has(message));
    for (const message of page.messages) passed.add(message);
  } while (cursor !== undefined);
}

/** Ask before printing, so that a broker of release 0.1 leaves no file that looks whole. */
export async function checkListsDelayed(mq: Keelmq, { name }: TopicInfo): Promise<void> {
  try {
    await mq.delayed(name, { limit: 1 });
  } catch (cause) {
    if (!hasCode(cause, "not_found")) throw cause;
    throw new BrokerError("not_found", {
      problem: "This broker is of an older release, which cannot list its delayed messages",
      remedy: "upgrade it first, or take a backup",
      cause,
    });
  }
}

/** The delayed messages that the list has gone past. It runs by due time, so only the latest time needs ids. */
class Passed {
  #dueAt = Number.NEGATIVE_INFINITY;
  readonly #ids = new Set<string>();

  add({ id, dueAt = 0 }: Message): void {
    if (dueAt > this.#dueAt) this.#ids.clear();
    this.#dueAt = dueAt;
    this.#ids.add(id);
  }

  has({ id, dueAt = 0 }: Message): boolean {
    return dueAt < this.#dueAt || this.#ids.has(id);
  }
}

/**
 * In the log's order, which keeps an order key's messages in order even if they changed queues as the topic grew.
 * A compacted topic is read to its present end, or a key that was updated meanwhile could be left with no value.
 * Returns the offset in each queue up to which it has read.
 */
async function* queued(mq: Keelmq, topic: TopicInfo): AsyncGenerator<Message[], number[]> {
  const { name, queues, compact } = topic;
  const coverage = new Coverage(mq, topic);
  let cursor: string | undefined;
  do {
    const page = await mq.find(name, { limit, cursor });
    const taken = page.messages.filter(
      ({ queue, offset }) => compact || offset < (queues[queue]?.maxOffset ?? 0),
    );
    await coverage.add(taken);
    yield taken;
    cursor = taken.length === page.messages.length ? page.cursor : undefined;
  } while (cursor !== undefined);
  await coverage.check();
  return coverage.ends;
}

/** What has joined the queues since they ended at these offsets. */
async function* between(mq: Keelmq, ends: readonly number[], now: TopicInfo): AsyncGenerator<Message[]> {
  const mayStartLater = dropsOnlyFinished(now);
  for (const { queue, minOffset, maxOffset } of now.queues) {
    const from = ends[queue] ?? 0;
    if (from < minOffset && !mayStartLater)
      throw expiredUnread(now.name, [{ queue, from, to: minOffset }], ", and may have been delayed ones");
    for (let offset = from; offset < maxOffset; ) {
      const page = await mq.read(now.name, { queue, offset, limit }).catch((error: unknown) => {
        if (!mayStartLater || !hasCode(error, "offset_expired")) throw error;
        return mq.read(now.name, { queue, limit });
      });
      yield page.messages.filter((message) => message.offset < maxOffset);
      offset = page.nextOffset;
    }
  }
}
