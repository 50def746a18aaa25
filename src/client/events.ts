/** Follows a topic across its queues, on top of `read`: for the library's `events` and for server-sent events. */
import { sleep, systemClock } from "../runtime/clock.ts";
import { BrokerError, quote } from "../runtime/errors.ts";
import { nearest } from "../runtime/nearest.ts";
import { parseTime } from "../runtime/units.ts";
import type { EventOptions, Keelmq, QueueInfo, TopicEvent } from "./types.ts";

const OPTION_NAMES = ["from", "tag", "cursor", "signal"];
/** Also how late a queue that was added meanwhile is noticed. */
const POLL_MS = 2000;
const PAUSE_MS = 50;

type Source = Pick<Keelmq, "read" | "topic">;

export interface EventPage {
  readonly events: readonly TopicEvent[];
  /** Also past the messages that the tag filter skipped. */
  readonly cursor: string;
}

export async function* eventsOf(
  mq: Source,
  topic: string,
  options?: EventOptions,
): AsyncGenerator<TopicEvent> {
  for await (const { events } of eventPages(mq, topic, options)) yield* events;
}

/**
 * Reads a page only when asked for one. The first comes once the options are known to be good, and is empty. While
 * nothing happens, an empty one comes every few seconds. A cursor is each queue's next offset, joined by dots.
 */
export async function* eventPages(
  mq: Source,
  topic: string,
  options: EventOptions = {},
): AsyncGenerator<EventPage> {
  const { tag, signal } = options;
  const { offsets, sinceMs } = await startOf(mq, topic, options);
  yield { events: [], cursor: offsets.join(".") };
  for (;;) {
    signal?.throwIfAborted();
    const { queues } = await mq.topic(topic);
    for (const { queue, minOffset } of queues) offsets[queue] ??= minOffset;
    // One queue is long-polled. Of many, one call asks which have grown, so as not to hold a read for each.
    const wait = queues.length === 1 ? POLL_MS : undefined;
    const due = wait ? queues : queues.filter(({ queue, maxOffset }) => offsets[queue] !== maxOffset);
    const [before, startedAtMs] = [offsets.join(), systemClock.elapsed()];
    for (const { queue } of due) {
      const page = await mq.read(topic, { queue, offset: offsets[queue], tag, wait, signal });
      const events = page.messages
        .filter((message) => message.storedAt >= sinceMs)
        .map((message) => ({ message, cursor: offsets.with(queue, message.offset + 1).join(".") }));
      offsets[queue] = page.nextOffset;
      yield { events, cursor: offsets.join(".") };
    }
    // A broker that is stopping answers a long poll at once, which must not make this spin.
    if (offsets.join() !== before || systemClock.elapsed() - startedAtMs >= PAUSE_MS) continue;
    await sleep(systemClock, PAUSE_MS, signal);
    yield { events: [], cursor: offsets.join(".") };
  }
}

async function startOf(
  mq: Source,
  topic: string,
  options: EventOptions,
): Promise<{ offsets: number[]; sinceMs: number }> {
  const unknown = Object.keys(options).find((name) => !OPTION_NAMES.includes(name));
  if (unknown !== undefined) {
    throw new BrokerError("invalid_request", {
      problem: `There is no option ${quote(unknown)}`,
      remedy: `the nearest is ${nearest(unknown, OPTION_NAMES)}`,
    });
  }
  const { from = "latest", cursor, tag } = options;
  const word = String(from).toLowerCase();
  const since = word === "earliest" || word === "latest" ? undefined : parseTime(from, "from");
  const { queues } = await mq.topic(topic);
  const offsets = cursor === undefined ? [] : offsetsIn(cursor, queues);
  for (const { queue, minOffset, maxOffset } of queues) {
    if (cursor !== undefined) offsets[queue] ??= minOffset;
    else if (since === undefined) offsets[queue] = word === "latest" ? maxOffset : minOffset;
    else {
      const { messages, nextOffset } = await mq.read(topic, { queue, since, limit: 1 });
      offsets[queue] = messages[0]?.offset ?? nextOffset;
    }
    // The read has the error for an offset that has expired or is past the end.
    const offset = offsets[queue] as number;
    if (offset < minOffset || offset > maxOffset) await mq.read(topic, { queue, offset, limit: 1 });
  }
  if (tag !== undefined) await mq.read(topic, { offset: queues[0]?.maxOffset, tag, limit: 1 });
  return { offsets, sinceMs: since ?? 0 };
}

function offsetsIn(cursor: string, queues: readonly QueueInfo[]): number[] {
  const parts = String(cursor).split(".");
  if (parts.length <= queues.length && parts.every((part) => /^\d{1,15}$/.test(part)))
    return parts.map(Number);
  throw new BrokerError("invalid_request", {
    problem: `${quote(cursor)} is not the id of one of this topic's events`,
    remedy: "pass the last one unchanged, or none",
  });
}
