/** Finds the messages of one priority in a queue, through the key index, however many others lie between them. */
import { LIMITS } from "../../api/limits.ts";
import { nextTurn } from "../../runtime/clock.ts";
import { countWhile } from "../../runtime/search.ts";
import { KIB } from "../../runtime/units.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { priorityTerm } from "../../store/lookup/terms.ts";
import type { MessageStore } from "../../store/message-store.ts";
import type { ConsumeQueue } from "../../store/queues/consume-queue.ts";
import { offsetOf, queueIdOf } from "./events.ts";
import type { Group } from "./group.ts";
import type { PriorityCursor } from "./priority-cursors.ts";
import { passesTags, priorityOf, tagsOf } from "./sources.ts";

const HITS_AT_ONCE = 1024;
/** Messages that lie this close in the log are read as one page of their queue, and others one by one. */
const NEAR_BYTES = 256 * KIB;
/** How many of the queue's entries such a page may pass for each message that it is to find. */
const ENTRIES_PER_MESSAGE = 16;

/** It remembers what it has found, so one search serves a cursor for as long as that only moves on. */
export class PrioritySearch {
  readonly #store: MessageStore;
  readonly #group: Group;
  readonly #queue: ConsumeQueue;
  readonly #priority: number;
  /** The log offsets of the next few, rising. Those below `#readTo` have been read. */
  #hits: number[] = [];
  #readTo = 0;
  /** The index has been searched below this log offset. */
  #searchedTo: number | undefined;
  #lastAsked = 0;
  /** Where the last page's messages lie. Its caller may have stopped short of some. */
  #lastPage: [offset: number, logOffset: number][] = [];

  constructor(store: MessageStore, group: Group, queueId: number, priority: number) {
    this.#store = store;
    this.#group = group;
    this.#queue = store.queues.of(group.id.topic, queueId);
    this.#priority = priority;
  }

  /**
   * The first few at or after an offset that pass the group's tags, or undefined if there are no more. The page is empty
   * when it has read only one that is hidden or filtered out, so that the caller can bound its work.
   */
  async pageFrom(offset: number, limit: number): Promise<StoredRecord[] | undefined> {
    const { finder, log } = this.#store;
    // A plan that was not carried out leaves its cursor behind the search.
    if (offset < this.#lastAsked)
      [this.#hits, this.#readTo, this.#searchedTo, this.#lastPage] = [[], 0, undefined, []];
    this.#lastAsked = offset;
    this.#readTo = this.#lastPage.find(([each]) => each >= offset)?.[1] ?? this.#readTo;
    if (this.#readTo > (this.#hits.at(-1) ?? -1)) await this.#search(offset);
    const hits = this.#hits;
    const unreadAt = countWhile(hits.length, (index) => (hits[index] as number) < this.#readTo);
    const [logOffset, later] = [hits[unreadAt], hits.slice(unreadAt + 1, unreadAt + limit)];
    if (logOffset === undefined || logOffset >= log.highWater) return undefined;
    const first = await finder.at(logOffset);
    const page =
      first && this.#isOwn(first) && first.queueOffset >= offset && passesTags(this.#group, first)
        ? [first]
        : [];
    if (page[0] && (later[0] ?? Infinity) - logOffset < NEAR_BYTES)
      page.push(...(await this.#readAfter(page[0], later)));
    this.#lastPage = page.map((record) => [record.queueOffset, record.logOffset]);
    this.#readTo = (page.at(-1)?.logOffset ?? logOffset) + 1;
    return page;
  }

  /** Two terms can collide. */
  #isOwn(record: StoredRecord): boolean {
    const { queueId, topicBytes } = this.#queue;
    return record.queueId === queueId && record.hasTopic(topicBytes) && priorityOf(record) === this.#priority;
  }

  async #readAfter({ queueOffset }: StoredRecord, logOffsets: readonly number[]): Promise<StoredRecord[]> {
    const among = new Set(logOffsets);
    const { records } = await this.#store.reader.read(this.#queue, queueOffset + 1, {
      limit: among.size,
      maxBytes: LIMITS.pageBytes,
      tags: tagsOf(this.#group),
      end: queueOffset + 1 + among.size * ENTRIES_PER_MESSAGE,
      among,
    });
    return records.filter((record) => this.#isOwn(record));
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
    this.#hits = hits.map(({ logOffset }) => logOffset);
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
  const queueId = queueIdOf(position);
  const search = new PrioritySearch(store, group, queueId, priority);
  let count = 0;
  for (let offset = group.cursors[queueId] ?? 0; offset < below; await nextTurn()) {
    const page = await search.pageFrom(offset, LIMITS.pageMessages);
    if (!page) break;
    count += page.filter(({ queueOffset }) => queueOffset < below).length;
    offset = (page.at(-1)?.queueOffset ?? offset - 1) + 1;
  }
  return Math.min(taken, count);
}
