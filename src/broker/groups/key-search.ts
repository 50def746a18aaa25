/** Finds again, in the queue, the messages that wait behind an order key. */
import { LIMITS } from "../../api/limits.ts";
import { tagCodeOf } from "../../api/record/properties.ts";
import { nextTurn } from "../../runtime/clock.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import type { RecordPage } from "../../store/log/reader.ts";
import type { MessageStore } from "../../store/message-store.ts";
import type { BlockedRange } from "./blocked-range.ts";
import { offsetOf, positionOf, type QueuePosition, queueIdOf } from "./events.ts";
import type { Group } from "./group.ts";
import { keyNameOf, priorityOf, queueOf, recordAt, tagsOf } from "./sources.ts";

const BLOCK_OFFSETS = 1024;
/** 16 MiB, for all groups together. */
const MOST_BLOCKS = 4096;
const FIRST_READ_RECORDS = 16;
/** A step is the reading of one record, or a look through one block. */
const STEPS_PER_TURN = 1000;

const UNREAD = 0;
const NO_KEY = 1;

/** The hash of the order key and the priority at each of a run of queue offsets. */
interface Block {
  readonly firstOffset: number;
  readonly hashes: Int32Array;
  unreadCount: number;
}

/** Never `UNREAD` or `NO_KEY`. */
function hashOf(keyName: string, priority: number): number {
  return (tagCodeOf(keyName) << 6) | (priority << 2) | 2;
}

/**
 * A search notes the key of every record that it passes, so that the searches for other keys need not read
 * them again. With 10,000 keys in turn, each would otherwise read 10,000 records to find one.
 */
export class KeySearch {
  readonly #store: MessageStore;
  /** Each group's blocks, by their first position. They hold only for the tags that they were read with. */
  readonly #ofGroup = new WeakMap<Group, { tags: readonly string[]; blocks: Map<QueuePosition, Block> }>();
  /** Oldest first: the map that each block is in, and its key there. */
  readonly #all: [Map<QueuePosition, Block>, QueuePosition][] = [];
  #steps = 0;

  constructor(store: MessageStore) {
    this.#store = store;
  }

  /** The first of a range's messages at or after a position. Undefined if they are all gone. */
  async firstBlocked(
    group: Group,
    range: BlockedRange,
    from: QueuePosition,
  ): Promise<StoredRecord | undefined> {
    const queue = queueOf(this.#store, group, from);
    const hash = hashOf(range.keyName, range.priority);
    const blocks = this.#blocksOf(group);
    const tags = tagsOf(group);
    const end = Math.min(offsetOf(range.last) + 1, queue.maxOffset);
    let limit = FIRST_READ_RECORDS;
    for (let offset = offsetOf(from); Math.max(offset, queue.minOffset) < end; ) {
      offset = Math.max(offset, queue.minOffset);
      const block = this.#blockAt(blocks, queue.queueId, offset);
      const index = nextToRead(block, offset - block.firstOffset, hash);
      offset = block.firstOffset + index;
      if (offset >= end) break;
      if (block.hashes[index] === UNREAD) {
        const selection = { limit: unreadRun(block, index, limit), maxBytes: LIMITS.pageBytes, tags };
        const page = await this.#store.reader.read(queue, offset, selection);
        note(block, offset, page);
        this.#steps += page.records.length;
        limit *= 4;
      } else if (block.hashes[index] === hash) {
        // Two keys can share a hash.
        const record = await recordAt(this.#store, group, positionOf(queue.queueId, offset++));
        if (record && keyNameOf(record) === range.keyName) return record;
      }
      if (++this.#steps < STEPS_PER_TURN) continue;
      this.#steps = 0;
      await nextTurn();
    }
    return undefined;
  }

  #blocksOf(group: Group): Map<QueuePosition, Block> {
    const { tags } = group.settings;
    const known = this.#ofGroup.get(group);
    if (known?.tags === tags) return known.blocks;
    const blocks = new Map<QueuePosition, Block>();
    this.#ofGroup.set(group, { tags, blocks });
    return blocks;
  }

  #blockAt(blocks: Map<QueuePosition, Block>, queueId: number, offset: number): Block {
    const firstOffset = offset - (offset % BLOCK_OFFSETS);
    const position = positionOf(queueId, firstOffset);
    const known = blocks.get(position);
    if (known) return known;
    const block = { firstOffset, hashes: new Int32Array(BLOCK_OFFSETS), unreadCount: BLOCK_OFFSETS };
    blocks.set(position, block);
    this.#all.push([blocks, position]);
    if (this.#all.length > MOST_BLOCKS)
      for (const [owner, oldest] of this.#all.splice(0, 1)) owner.delete(oldest);
    return block;
  }
}

/** The first index from `from` on that has this hash or is unread, or else the block's length. */
function nextToRead({ hashes, unreadCount }: Block, from: number, hash: number): number {
  const indexOf = (value: number): number => {
    const index = hashes.indexOf(value, from);
    return index === -1 ? hashes.length : index;
  };
  return unreadCount === 0 ? indexOf(hash) : Math.min(indexOf(hash), indexOf(UNREAD));
}

function unreadRun({ hashes }: Block, from: number, most: number): number {
  let count = 0;
  while (count < most && hashes[from + count] === UNREAD) count++;
  return count;
}

/** An offset that the page passed without a record was filtered out, or lost to a repair. */
function note(block: Block, fromOffset: number, { records, nextOffset }: RecordPage): void {
  const { firstOffset, hashes } = block;
  const end = Math.min(nextOffset - firstOffset, hashes.length);
  for (let index = fromOffset - firstOffset; index < end; index++) {
    if (hashes[index] === UNREAD) block.unreadCount--;
    hashes[index] = NO_KEY;
  }
  for (const record of records) {
    const index = record.queueOffset - firstOffset;
    const keyName = keyNameOf(record);
    if (index < end && keyName !== undefined) hashes[index] = hashOf(keyName, priorityOf(record));
  }
}

/** The positions of all that is blocked in some ranges, found in one pass over each queue. */
export async function* allBlocked(
  store: MessageStore,
  group: Group,
  ranges: readonly BlockedRange[],
): AsyncGenerator<QueuePosition[]> {
  for (const [queueId, inQueue] of Map.groupBy(ranges, ({ first }) => queueIdOf(first))) {
    const queue = store.queues.of(group.id.topic, queueId);
    const chosen = new Set<BlockedRange | undefined>(inQueue);
    const from = inQueue.reduce((least, { first }) => Math.min(least, offsetOf(first)), queue.maxOffset);
    const last = inQueue.reduce((most, range) => Math.max(most, offsetOf(range.last)), 0);
    const selection = { limit: LIMITS.pageMessages, maxBytes: LIMITS.pageBytes, tags: tagsOf(group) };
    for (let offset = Math.max(from, queue.minOffset); offset <= last && offset < queue.maxOffset; ) {
      const page = await store.reader.read(queue, offset, selection);
      yield page.records.flatMap((record) => {
        const range = group.keys.find(keyNameOf(record))?.rangeAt(priorityOf(record));
        const position = positionOf(queueId, record.queueOffset);
        return chosen.has(range) && range?.covers(position) ? position : [];
      });
      offset = page.nextOffset;
      await nextTurn();
    }
  }
}
