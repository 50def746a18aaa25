import { checkOptions, checkText, invalid, messageNotFound } from "../../api/arguments.ts";
import { LIMITS } from "../../api/limits.ts";
import { keysOf } from "../../api/record/properties.ts";
import type { FindOptions, Found, Message } from "../../api/types.ts";
import { quote } from "../../runtime/errors.ts";
import { parseTime } from "../../runtime/units.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { CONTROL_TOPIC, isControlTopic } from "../../store/format/topics.ts";
import { cursorAt, offsetOfCursor } from "../../store/log/epochs.ts";
import type { Search } from "../../store/lookup/finder.ts";
import { delayedKeyTerm } from "../../store/lookup/terms.ts";
import type { MessageStore } from "../../store/message-store.ts";
import { delayedMessage } from "../deferred/delayed-list.ts";
import { destinationOf } from "../deferred/parked.ts";
import type { TimerState } from "../deferred/timer-state.ts";
import type { Timers } from "../deferred/timers.ts";
import { keptPosition } from "../groups/messages.ts";
import type { Core, Journal } from "../journal.ts";
import type { Topic, Topics } from "../topics/topics.ts";
import { merged } from "./merged.ts";
import { checkLimit } from "./queue-reader.ts";
import { StoredMessage } from "./stored-message.ts";

const FIND_OPTIONS: ReadonlySet<string> = new Set([
  "key",
  "orderKey",
  "order",
  "since",
  "until",
  "limit",
  "cursor",
]);

/** Finds messages by id, by key and by time. */
export class Lookups {
  readonly #journal: Journal;
  readonly #timers: Timers;
  readonly #timerState: TimerState;
  readonly #store: MessageStore;
  readonly #topics: Topics;

  constructor({ store, state, journal }: Core, timers: Timers) {
    this.#journal = journal;
    this.#store = store;
    this.#topics = state.topics;
    this.#timers = timers;
    this.#timerState = state.timers;
  }

  /** The message in its queue or, failing that, the one that is delayed or is held as a retry or dead letter. */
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
    for await (const { topic, properties } of this.#store.finder.byId(checkText("The id", id), {
      includesHidden: true,
    }))
      topics.add(isControlTopic(topic) ? destinationOf(properties).topic : topic);
    return [...topics];
  }

  async #withId(id: string): Promise<Message | undefined> {
    let parked: Message | undefined;
    for await (const record of this.#store.finder.byId(id, { includesHidden: true })) {
      const topic = this.#journal.topicOf(record)?.name;
      if (topic === undefined) continue;
      if (record.topic === topic) {
        if ((await this.#store.reader.isVisible(record)) || this.#journal.isHeld(record))
          return new StoredMessage(topic, record);
      } else if (record.topic === CONTROL_TOPIC.kept)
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
    const orderKey = options.orderKey === undefined ? undefined : checkText("orderKey", options.orderKey);
    const newestFirst = checkOrder(options.order) === "newest";
    const topic = this.#topics.get(name);
    const cursor = options.cursor === undefined ? undefined : offsetOfCursor(epochs, options.cursor);
    const from = cursor === undefined || newestFirst ? await this.#logOffsetAt(topic, sinceMs) : cursor;
    let to: number | undefined;
    if (newestFirst && cursor !== undefined) to = cursor + 1;
    else if (newestFirst && Number.isFinite(untilMs)) to = await this.#logOffsetAt(topic, untilMs + 1);

    const search = { from, to, newestFirst };
    // One more than the page holds shows whether there is a next page.
    let records = finder.inLogOrder(topic.queues, search, limit + 1);
    if (key !== undefined) {
      const delayed = this.#delayedByKey(topic, key, {
        from: newestFirst ? 0 : cursor,
        to: newestFirst && cursor !== undefined ? to : undefined,
        newestFirst,
      });
      records = merged(finder.byKey(name, key, search), delayed, newestFirst);
    } else if (orderKey !== undefined) records = finder.byOrderKey(name, orderKey, search);
    const page: StoredRecord[] = [];
    const messages = (): Message[] =>
      page.map((record) =>
        record.topic === name ? new StoredMessage(name, record) : delayedMessage(record),
      );
    // Only a search by key finds delayed messages.
    const byId = key === undefined ? undefined : new Map<string, StoredRecord>();
    let bytes = 0;
    for await (const record of records) {
      if (newestFirst ? record.storedAt < sinceMs : record.storedAt > untilMs) break;
      if (orderKey !== undefined && record.orderKey !== orderKey) continue;
      // A timer that fires during the search is found twice: parked, and in its queue.
      const twin = byId?.get(record.id);
      if (twin && twin.topic !== record.topic) {
        if (twin.topic === name) continue;
        page.splice(page.indexOf(twin), 1);
        byId?.delete(twin.id);
      }
      bytes += record.size;
      if (page.length === limit || (page.length > 0 && bytes > LIMITS.pageBytes)) {
        return { messages: messages(), cursor: cursorAt(epochs, record.logOffset) };
      }
      if (record.storedAt < sinceMs || record.storedAt > untilMs) continue;
      page.push(record);
      byId?.set(record.id, record);
    }
    return { messages: messages() };
  }

  async *#delayedByKey(topic: Topic, key: string, search: Search): AsyncGenerator<StoredRecord> {
    if (this.#timerState.countOf(topic.name) === 0) return;
    for await (const record of this.#store.finder.byTerm(
      delayedKeyTerm(topic.name, key),
      search,
      CONTROL_TOPIC.timer,
    )) {
      const isOwn = record.topic === CONTROL_TOPIC.timer && this.#journal.topicOf(record) === topic;
      if (isOwn && keysOf(record.properties).includes(key) && (await this.#timers.isPending(record)))
        yield record;
    }
  }

  /** Where the topic's first message stored at or after a time is. */
  async #logOffsetAt(topic: Topic, timeMs: number): Promise<number> {
    const { reader, log } = this.#store;
    // Starting at the first visible message spares reading the hidden ones before it.
    if (timeMs === 0 && !topic.queues.some(({ visibility }) => visibility.floor)) return 0;
    let logOffset = log.highWater;
    for (const queue of topic.queues) {
      const offset = timeMs === 0 ? queue.minOffset : await reader.offsetAt(queue, timeMs);
      logOffset = Math.min(logOffset, (await reader.firstStored(queue, offset))?.logOffset ?? logOffset);
    }
    return logOffset;
  }
}

function checkOrder(order: string = "oldest"): string {
  const word = typeof order === "string" ? order.toLowerCase() : "";
  if (word === "oldest" || word === "newest") return word;
  throw invalid(`order is ${quote(order)}`, "give oldest or newest");
}
