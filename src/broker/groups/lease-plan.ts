import { LIMITS } from "../../api/limits.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import type { MessageStore } from "../../store/message-store.ts";
import { PageBudget } from "../reading/page-limit.ts";
import { ErrorReader } from "./error-texts.ts";
import { positionOf, type QueuePosition } from "./events.ts";
import type { Group, TrackedMessage } from "./group.ts";
import type { KeySearch } from "./key-search.ts";
import type { OrderedKey } from "./ordered-keys.ts";
import { keyNameOf, recordAt, recordOf, tagsOf } from "./sources.ts";

/** Bounds the work of one plan, when nearly every message is blocked or filtered out. */
const MOST_SCANNED = 8192;
const EVENT_BYTES_PER_MESSAGE = 20;

/**
 * What one receive would deliver: retries first, then messages whose order key has come free, then new ones.
 * Making it reads the disk and changes nothing. It is valid until the group's `version` changes.
 */
export class LeasePlan {
  /** Retries. `error` is the one that the message had when it was read, and `text` is its text. */
  readonly again: {
    message: TrackedMessage;
    record: StoredRecord;
    error: TrackedMessage["error"];
    text: string | undefined;
  }[] = [];
  readonly unblocked: { key: OrderedKey; position: QueuePosition; record: StoredRecord }[] = [];
  readonly fresh: { keyName: string | undefined; position: QueuePosition; record: StoredRecord }[] = [];
  /** The positions that were skipped because their order key was busy, by key name. */
  readonly blocked = new Map<string, QueuePosition[]>();
  readonly cursors: QueuePosition[] = [];
  /** The retries whose records are gone, and the keys whose blocked messages are all gone. */
  readonly lost = { pending: [] as QueuePosition[], keyNames: [] as string[] };
  readonly #store: MessageStore;
  readonly #group: Group;
  /** The order keys of which this plan delivers a message. */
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

  /** `eventBytes` is the most that the `lease` event for this plan may take. */
  static async make(
    store: MessageStore,
    search: KeySearch,
    group: Group,
    max: number,
    eventBytes: number,
  ): Promise<LeasePlan> {
    const plan = new LeasePlan(store, group, max, eventBytes);
    if (group.ready.size > 0) await plan.#takeReady();
    if (group.freed.size > 0) await plan.#takeFreed(search);
    const queueCount = group.cursors.length;
    // Each plan starts somewhere else, so that a busy queue starves no other.
    const first = group.planCount++;
    for (let step = 0; step < queueCount && plan.#hasRoom; step++) {
      const queueId = (first + step) % queueCount;
      if (hasUnseen(store, group, queueId)) await plan.#takeNew(queueId);
    }
    return plan;
  }

  get #hasRoom(): boolean {
    return this.#wanted > 0 && !this.#page.isFull && this.#eventRoomBytes > 0;
  }

  /** Counts a message in, unless it would overfill the page. */
  #admit(record: StoredRecord, keyName = ""): boolean {
    if (!this.#page.admit(record)) return false;
    this.#wanted--;
    this.#eventRoomBytes -= EVENT_BYTES_PER_MESSAGE + 3 * keyName.length;
    return true;
  }

  async #takeReady(): Promise<void> {
    // A message that is settled late can leave the set and return to it during a read.
    const taken = new Set<TrackedMessage>();
    const errors = new ErrorReader(this.#store);
    for (const message of this.#group.ready) {
      if (!this.#hasRoom) return;
      if (this.#group.isOutOfAttempts(message) || taken.has(message)) continue;
      taken.add(message);
      const record = await recordOf(this.#store, message);
      if (!record) return void this.lost.pending.push(message.position);
      if (this.#admit(record))
        this.again.push({ message, record, error: message.error, text: await errors.textOf(message) });
    }
  }

  async #takeFreed(search: KeySearch): Promise<void> {
    const group = this.#group;
    for (const key of group.freed) {
      if (!this.#hasRoom) return;
      const known = key.known.at(-1);
      const record =
        (known === undefined ? undefined : await recordAt(this.#store, group, known)) ??
        (await search.firstBlocked(group, key));
      if (!record) return void this.lost.keyNames.push(key.name);
      const position = positionOf(record.queueId, record.queueOffset);
      if (this.#admit(record, key.name)) this.unblocked.push({ key, position, record });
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

  /** False if the plan is full, and the cursor must stop before this message. */
  #consider(record: StoredRecord): boolean {
    if (!this.#hasRoom) return false;
    const position = positionOf(record.queueId, record.queueOffset);
    const keyName = keyNameOf(record);
    // Once one message of a key is skipped, so are its later ones, even if the key comes free meanwhile.
    const busy =
      keyName !== undefined &&
      (this.#group.orderedKeys.has(keyName) || this.#started.has(keyName) || this.blocked.has(keyName));
    if (busy) {
      const passed = this.blocked.get(keyName) ?? [];
      if (passed.push(position) === 1) this.#eventRoomBytes -= 3 * (EVENT_BYTES_PER_MESSAGE + keyName.length);
      this.blocked.set(keyName, passed);
    } else if (!this.#group.pending.has(position)) {
      if (!this.#admit(record, keyName)) return false;
      if (keyName !== undefined) this.#started.add(keyName);
      this.fresh.push({ keyName, position, record });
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
  for (const message of group.ready) if (!group.isOutOfAttempts(message)) return true;
  return false;
}
