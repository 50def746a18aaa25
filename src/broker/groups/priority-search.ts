/** Finds the messages of one priority in a queue, through the key index, however many others lie between them. */

import { nextTurn } from "../../runtime/clock.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { priorityTerm } from "../../store/lookup/terms.ts";
import type { MessageStore } from "../../store/message-store.ts";
import type { ConsumeQueue } from "../../store/queues/consume-queue.ts";
import { offsetOf, queueIdOf } from "./events.ts";
import type { Group } from "./group.ts";
import type { PriorityCursor } from "./priority-cursors.ts";
import { passesTags, priorityOf, queueOf } from "./sources.ts";

const HITS_AT_ONCE = 1024;
const UNREAD = Number.POSITIVE_INFINITY;
const PASSED = -1;

/** It remembers what it has found, so one search serves a cursor for as long as that only moves on. */
export class PrioritySearch {
  readonly #store: MessageStore;
  readonly #queue: ConsumeQueue;
  readonly #priority: number;
  /** Where the next few lie in the log, and the queue offset of each that has been read. */
  #hits: { readonly logOffset: number; offset: number }[] = [];
  #next = 0;
  /** The index has been searched below this log offset. */
  #searchedTo: number | undefined;
  #lastAsked = 0;

  constructor(store: MessageStore, queue: ConsumeQueue, priority: number) {
    this.#store = store;
    this.#queue = queue;
    this.#priority = priority;
  }

  /**
   * The first at or after an offset. Gives `"passed"` when it has
   * instead read a record that is hidden, or that `isWanted` refuses, so that the caller can bound its work.
   */
  async firstFrom(
    offset: number,
    isWanted: (record: StoredRecord) => boolean,
  ): Promise<StoredRecord | "passed" | undefined> {
    const { finder, log } = this.#store;
    const queue = this.#queue;
    // A plan that was not carried out leaves its cursor behind the search.
    if (offset < this.#lastAsked) [this.#hits, this.#next, this.#searchedTo] = [[], 0, undefined];
    this.#lastAsked = offset;
    while ((this.#hits[this.#next]?.offset ?? UNREAD) < offset) this.#next++;
    if (this.#next === this.#hits.length) await this.#search(offset);
    const hit = this.#hits[this.#next];
    if (!hit || hit.logOffset >= log.highWater) return undefined;
    const record = await finder.at(hit.logOffset);
    // Two terms can collide.
    const isOwn =
      record?.queueId === queue.queueId &&
      record.hasTopic(queue.topicBytes) &&
      priorityOf(record) === this.#priority;
    hit.offset = isOwn && isWanted(record) ? record.queueOffset : PASSED;
    return hit.offset >= offset ? record : "passed";
  }

  async #search(offset: number): Promise<void> {
    const { finder, reader, log } = this.#store;
    const { topic, queueId, minOffset, lastLogOffset } = this.#queue;
    this.#searchedTo ??= (await reader.firstStored(this.#queue, Math.max(offset, minOffset)))?.logOffset;
    if (this.#searchedTo === undefined || lastLogOffset < this.#searchedTo) return;
    const term = priorityTerm(topic, queueId, this.#priority);
    const { end } = log;
    const hits = await finder.inRange(
      { term, lastTerm: term, logOffset: this.#searchedTo, limit: HITS_AT_ONCE },
      topic,
    );
    const afterLast = (hits.at(-1)?.logOffset ?? 0) + 1;
    this.#searchedTo = hits.length < HITS_AT_ONCE ? Math.max(end, afterLast) : afterLast;
    this.#hits = hits.map(({ logOffset }) => ({ logOffset, offset: UNREAD }));
    this.#next = 0;
  }
}

/** How many of the messages that a priority's cursor has taken lie below an offset. */
export async function countTaken(
  store: MessageStore,
  group: Group,
  [priority, position, taken]: PriorityCursor,
  below: number,
): Promise<number> {
  if (below >= offsetOf(position)) return taken;
  const search = new PrioritySearch(store, queueOf(store, group, position), priority);
  let count = 0;
  for (let offset = group.cursors[queueIdOf(position)] ?? 0, steps = 1; offset < below; steps++) {
    const record = await search.firstFrom(offset, (each) => passesTags(group, each));
    if (!record) break;
    if (steps % HITS_AT_ONCE === 0) await nextTurn();
    if (record === "passed") continue;
    if (record.queueOffset < below) count++;
    offset = record.queueOffset + 1;
  }
  return Math.min(taken, count);
}
