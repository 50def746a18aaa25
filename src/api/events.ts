/** Follows a topic across its queues, on top of `read`: for the library's `events` and for server-sent events. */

import { quote } from "../runtime/errors.ts";
import { parseTime } from "../runtime/units.ts";
import { checkOptions, invalid } from "./arguments.ts";
import { type Source, watchTopic } from "./topic-watch.ts";
import type { EventOptions, QueueInfo, TopicEvent, TopicInfo } from "./types.ts";

const EVENT_OPTIONS: ReadonlySet<string> = new Set(["from", "tag", "cursor", "signal"]);
/** The long poll on a topic's only queue. A queue that is added meanwhile is noticed at most this late. */
const BUSY_POLL_MS = 2000;

export interface EventPage {
  readonly events: readonly TopicEvent[];
  /** Where to go on. It is also past the messages that the tag filter skipped. */
  readonly cursor: string;
}

export async function* eventsOf(
  mq: Source,
  topic: string,
  options?: EventOptions,
): AsyncGenerator<TopicEvent> {
  const follower = await Follower.start(mq, topic, options);
  for (;;) yield* (await follower.nextPage()).events;
}

/** Reads a page only when asked for one, and keeps none. */
export class Follower {
  readonly #mq: Source;
  readonly #topic: string;
  readonly #options: EventOptions;
  readonly #sinceMs: number;
  #offsets: number[];
  /** The queues that have new messages and have not yet been read in this round. */
  #queuesToRead: number[] = [];
  #hasMoved = true;
  /** The topic as last seen, if no queue had more then. */
  #caughtUpWith: TopicInfo | undefined;

  private constructor(mq: Source, topic: string, options: EventOptions, { offsets, sinceMs }: Start) {
    this.#mq = mq;
    this.#topic = topic;
    this.#options = options;
    this.#offsets = offsets;
    this.#sinceMs = sinceMs;
  }

  /** Resolves once the options are known to be good. */
  static async start(mq: Source, topic: string, options: EventOptions = {}): Promise<Follower> {
    return new Follower(mq, topic, options, await startOf(mq, topic, options));
  }

  /** Each queue's next offset, joined by dots. */
  get cursor(): string {
    return this.#offsets.join(".");
  }

  /** Goes back to a cursor of its own, so that the pages since then are read again. */
  rewind(cursor: string): void {
    this.#offsets = cursor.split(".").map(Number);
    this.#queuesToRead = [];
    this.#caughtUpWith = undefined;
  }

  /** While nothing happens, an empty page comes about every 15 s. */
  async nextPage(): Promise<EventPage> {
    const { signal } = this.#options;
    signal?.throwIfAborted();
    if (this.#queuesToRead.length === 0) {
      const known = this.#caughtUpWith;
      const info = await (known ? watchTopic(this.#mq, known, signal) : this.#mq.topic(this.#topic));
      const { queues } = info;
      const offsets = this.#offsets;
      for (const { queue, minOffset } of queues) offsets[queue] ??= minOffset;
      this.#queuesToRead = queues.flatMap(({ queue, maxOffset }) =>
        offsets[queue] === maxOffset ? [] : [queue],
      );
      this.#caughtUpWith = undefined;
      // While a topic's only queue is busy, poll it directly: that brings the messages with no further call.
      if (queues.length === 1 && this.#hasMoved) this.#queuesToRead = [0];
      if (this.#queuesToRead.length === 0) {
        this.#caughtUpWith = info;
        return { events: [], cursor: this.cursor };
      }
    }
    return this.#read(this.#queuesToRead.shift() as number);
  }

  async #read(queue: number): Promise<EventPage> {
    const { tag, signal } = this.#options;
    const offsets = this.#offsets;
    const wait = offsets.length === 1 ? BUSY_POLL_MS : undefined;
    const page = await this.#mq.read(this.#topic, { queue, offset: offsets[queue], tag, wait, signal });
    const events = page.messages
      .filter((message) => message.storedAt >= this.#sinceMs)
      .map((message) => ({ message, cursor: offsets.with(queue, message.offset + 1).join(".") }));
    this.#hasMoved = page.nextOffset !== offsets[queue];
    offsets[queue] = page.nextOffset;
    return { events, cursor: this.cursor };
  }
}

interface Start {
  readonly offsets: number[];
  readonly sinceMs: number;
}

async function startOf(mq: Source, topic: string, options: EventOptions): Promise<Start> {
  checkOptions(options, EVENT_OPTIONS);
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
    // For an offset that has expired or is past the end, let a read throw the proper error.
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
  throw invalid(
    `${quote(cursor)} is not the id of one of this topic's events`,
    "pass the last one unchanged, or none",
  );
}
