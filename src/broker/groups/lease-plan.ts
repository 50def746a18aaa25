import { LIMITS } from "../../api/limits.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import type { MessageStore } from "../../store/message-store.ts";
import { PageBudget } from "../reading/page-limit.ts";
import { ErrorReader } from "./error-texts.ts";
import { positionOf, type QueuePosition } from "./events.ts";
import type { Group, TrackedMessage } from "./group.ts";
import type { KeySearch } from "./key-search.ts";
import type { OrderedKey } from "./ordered-keys.ts";
import { orderedKeyOf, recordAt, recordOf, tagsOf } from "./sources.ts";

/** Bounds one turn, when nearly everything is blocked or filtered out. */
const MOST_SCANNED = 8192;
const EVENT_BYTES_PER_MESSAGE = 20;

/**
 * What one receive would deliver: retries first, then messages whose order key has come free, then new ones.
 * Making it reads the disk and changes nothing. It holds for as long as the group's version does.
 */
export class LeasePlan {
  /** `text` is that of `error`, which the item had when it was read. */
  readonly again: {
    item: TrackedMessage;
    record: StoredRecord;
    error: TrackedMessage["error"];
    text: string | undefined;
  }[] = [];
  readonly unblocked: { chain: OrderedKey; place: QueuePosition; record: StoredRecord }[] = [];
  readonly fresh: { chain: string | undefined; place: QueuePosition; record: StoredRecord }[] = [];
  /** The places that were passed over, by chain. */
  readonly blocked = new Map<string, QueuePosition[]>();
  readonly cursors: QueuePosition[] = [];
  /** What should have been there and was not. */
  readonly lost = { pending: [] as QueuePosition[], chains: [] as string[] };
  readonly #store: MessageStore;
  readonly #group: Group;
  /** Chains that get a head from this choice. */
  readonly #started = new Set<string>();
  #wanted: number;
  readonly #page = new PageBudget();
  #eventRoomBytes: number;
  #scanned = 0;

  private constructor(store: MessageStore, group: Group, max: number, eventBytes: number) {
    this.#store = store;
    this.#group = group;
    this.#wanted = max;
    this.#eventRoomBytes = eventBytes;
  }

  /** `eventBytes` is the room for the record of it. */
  static async make(
    store: MessageStore,
    search: KeySearch,
    group: Group,
    max: number,
    eventBytes: number,
  ): Promise<LeasePlan> {
    const choice = new LeasePlan(store, group, max, eventBytes);
    if (group.ready.size > 0) await choice.#takeReady();
    if (group.freed.size > 0) await choice.#takeFreed(search);
    const queueCount = group.cursors.length;
    // Each choice starts somewhere else, so that a busy queue starves no other.
    const first = group.choices++;
    for (let step = 0; step < queueCount && choice.#hasRoom; step++) {
      const queueId = (first + step) % queueCount;
      if (hasUnseen(store, group, queueId)) await choice.#takeNew(queueId);
    }
    return choice;
  }

  get #hasRoom(): boolean {
    return this.#wanted > 0 && !this.#page.isFull && this.#eventRoomBytes > 0;
  }

  /** Counts a message in, unless it would overfill the page. */
  #admit(record: StoredRecord, chain = ""): boolean {
    if (!this.#page.admit(record)) return false;
    this.#wanted--;
    this.#eventRoomBytes -= EVENT_BYTES_PER_MESSAGE + 3 * chain.length;
    return true;
  }

  async #takeReady(): Promise<void> {
    // An item that is settled late can leave the set and return to it during a read.
    const taken = new Set<TrackedMessage>();
    const errors = new ErrorReader(this.#store);
    for (const item of this.#group.ready) {
      if (!this.#hasRoom) return;
      if (this.#group.isSpent(item) || taken.has(item)) continue;
      taken.add(item);
      const record = await recordOf(this.#store, item);
      if (!record) return void this.lost.pending.push(item.place);
      if (this.#admit(record))
        this.again.push({ item, record, error: item.error, text: await errors.textOf(item) });
    }
  }

  async #takeFreed(search: KeySearch): Promise<void> {
    const group = this.#group;
    for (const chain of group.freed) {
      if (!this.#hasRoom) return;
      const known = chain.known.at(-1);
      const record =
        (known === undefined ? undefined : await recordAt(this.#store, group, known)) ??
        (await search.firstBlocked(group, chain));
      if (!record) return void this.lost.chains.push(chain.name);
      const place = positionOf(record.queueId, record.queueOffset);
      if (this.#admit(record, chain.name)) this.unblocked.push({ chain, place, record });
    }
  }

  async #takeNew(queueId: number): Promise<void> {
    const group = this.#group;
    const queue = this.#store.queues.of(group.id.topic, queueId);
    const from = group.cursors[queueId] as number;
    let offset = from;
    for (
      let limit = this.#wanted;
      offset < queue.maxOffset && this.#hasRoom && this.#scanned < MOST_SCANNED;
      limit *= 4
    ) {
      const selection = {
        limit: Math.min(limit, LIMITS.pageMessages),
        maxBytes: LIMITS.pageBytes,
        tags: tagsOf(group),
      };
      const { records, nextOffset } = await this.#store.reader.read(queue, offset, selection);
      const leftOver = records.find((record) => !this.#consider(record));
      this.#scanned += nextOffset - offset;
      offset = leftOver?.queueOffset ?? nextOffset;
    }
    if (offset > from) this.cursors.push(positionOf(queueId, offset));
    this.#eventRoomBytes -= EVENT_BYTES_PER_MESSAGE;
  }

  /** False if the choice is full, and the cursor must stop before this message. */
  #consider(record: StoredRecord): boolean {
    if (!this.#hasRoom) return false;
    const place = positionOf(record.queueId, record.queueOffset);
    const chain = orderedKeyOf(record);
    // A chain that is passed over once stays so, even if its head is settled while this choice is made.
    const busy =
      chain !== undefined &&
      (this.#group.chains.has(chain) || this.#started.has(chain) || this.blocked.has(chain));
    if (busy) {
      const passed = this.blocked.get(chain) ?? [];
      if (passed.push(place) === 1) this.#eventRoomBytes -= 3 * (EVENT_BYTES_PER_MESSAGE + chain.length);
      this.blocked.set(chain, passed);
    } else if (!this.#group.pending.has(place)) {
      if (!this.#admit(record, chain)) return false;
      if (chain !== undefined) this.#started.add(chain);
      this.fresh.push({ chain, place, record });
    }
    return true;
  }
}

/** A group with too much unsettled takes on nothing new, which bounds its memory. */
function hasUnseen(store: MessageStore, group: Group, queueId: number): boolean {
  const maxOffset = store.queues.find(group.id.topic, queueId)?.maxOffset ?? 0;
  return (
    (group.cursors[queueId] as number) < maxOffset && group.pending.size + group.freed.size < LIMITS.unsettled
  );
}

export function hasWork(store: MessageStore, group: Group): boolean {
  if (group.paused) return false;
  if (group.freed.size > 0 || group.cursors.some((_, queueId) => hasUnseen(store, group, queueId)))
    return true;
  for (const item of group.ready) if (!group.isSpent(item)) return true;
  return false;
}
