import { checkOptions, checkText, invalid, messageNotFound } from "../../api/arguments.ts";
import { LIMITS } from "../../api/limits.ts";
import type { FindOptions, Found, Message } from "../../api/types.ts";
import { parseTime } from "../../runtime/units.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { CONTROL_TOPIC, isControlTopic } from "../../store/format/topics.ts";
import { cursorAt, offsetOfCursor } from "../../store/log/epochs.ts";
import type { MessageStore } from "../../store/message-store.ts";
import { delayedMessage } from "../deferred/delayed-list.ts";
import { destinationOf } from "../deferred/parked.ts";
import type { Timers } from "../deferred/timers.ts";
import { keptPosition } from "../groups/messages.ts";
import type { Core, Journal } from "../journal.ts";
import type { Topic, Topics } from "../topics/topics.ts";
import { checkLimit } from "./queue-reader.ts";
import { StoredMessage } from "./stored-message.ts";

const FIND_OPTIONS: ReadonlySet<string> = new Set(["key", "since", "until", "limit", "cursor"]);

/** Finds messages by id, by key and by time. */
export class Lookups {
  readonly #journal: Journal;
  readonly #timers: Timers;
  readonly #store: MessageStore;
  readonly #topics: Topics;

  constructor({ store, state, journal }: Core, timers: Timers) {
    this.#journal = journal;
    this.#store = store;
    this.#topics = state.topics;
    this.#timers = timers;
  }

  /** The message in its queue or, failing that, the one that is delayed or was kept as a retry or dead letter. */
  async get(id: string): Promise<Message> {
    // Ours are in upper case, but one that a RocketMQ client chose may not be.
    for (const spelling of new Set([checkText("The id", id), id.toUpperCase()])) {
      const message = await this.#withId(spelling);
      if (message) return message;
    }
    throw messageNotFound(id);
  }

  /** Whose an id is, even while its message is prepared, or after it was cancelled or rolled back. */
  async topicsOfId(id: string): Promise<string[]> {
    const topics = new Set<string>();
    for await (const { topic, properties } of this.#store.finder.byId(checkText("The id", id)))
      topics.add(isControlTopic(topic) ? destinationOf(properties).topic : topic);
    return [...topics];
  }

  async #withId(id: string): Promise<Message | undefined> {
    let parked: Message | undefined;
    for await (const record of this.#store.finder.byId(id)) {
      const topic = this.#journal.topicOf(record)?.name;
      if (topic === undefined) continue;
      if (record.topic === topic) return new StoredMessage(topic, record);
      if (record.topic === CONTROL_TOPIC.kept)
        parked = new StoredMessage(topic, record, keptPosition(record));
      else if (record.topic === CONTROL_TOPIC.timer && (await this.#timers.isPending(record))) {
        parked = delayedMessage(record);
      }
    }
    return parked;
  }

  async find(name: string, options: FindOptions = {}): Promise<Found> {
    checkOptions(options, FIND_OPTIONS);
    const { finder, epochs } = this.#store;
    const limit = checkLimit(options.limit);
    const key = options.key === undefined ? undefined : checkText("key", options.key);
    const sinceMs = options.since === undefined ? 0 : parseTime(options.since, "since");
    const untilMs =
      options.until === undefined ? Number.POSITIVE_INFINITY : parseTime(options.until, "until");
    if (untilMs < sinceMs) throw invalid("until is earlier than since", "swap them");
    const topic = this.#topics.get(name);
    const from =
      options.cursor === undefined
        ? await this.#logOffsetAt(topic, sinceMs)
        : offsetOfCursor(epochs, options.cursor);

    // One more than the page holds shows whether there is a next page.
    const records =
      key === undefined ? finder.inLogOrder(topic.queues, from, limit + 1) : finder.byKey(name, key, from);
    const page: StoredRecord[] = [];
    const messages = (): Message[] => page.map((record) => new StoredMessage(name, record));
    let bytes = 0;
    for await (const record of records) {
      if (record.storedAt > untilMs) break;
      bytes += record.size;
      if (page.length === limit || (page.length > 0 && bytes > LIMITS.pageBytes)) {
        return { messages: messages(), cursor: cursorAt(epochs, record.logOffset) };
      }
      if (record.storedAt >= sinceMs) page.push(record);
    }
    return { messages: messages() };
  }

  /** Where the topic's first message stored at or after a time is. */
  async #logOffsetAt(topic: Topic, timeMs: number): Promise<number> {
    const { reader, log } = this.#store;
    if (timeMs === 0) return log.start;
    let logOffset = log.highWater;
    for (const queue of topic.queues) {
      const offset = await reader.offsetAt(queue, timeMs);
      if (offset < queue.maxOffset)
        logOffset = Math.min(logOffset, (await queue.entries(offset, 1)).logOffset(0));
    }
    return logOffset;
  }
}
