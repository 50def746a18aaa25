import { LIMITS } from "../../api/limits.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import type { MessageStore } from "../../store/message-store.ts";
import { PageBudget } from "../reading/page-limit.ts";
import type { BlockedRange } from "./blocked-range.ts";
import { hasUnseen, takesBatches } from "./deliverable.ts";
import { ErrorReader } from "./error-texts.ts";
import { POSITION_STEP, positionOf, type QueuePosition } from "./events.ts";
import type { Group, TrackedMessage } from "./group.ts";
import type { KeySearch } from "./key-search.ts";
import { sharesFairly } from "./options.ts";
import { cursorIdOf, type PriorityMove } from "./priority-cursors.ts";
import type { PrioritySearch } from "./priority-search.ts";
import type { Rotation } from "./rotation.ts";
import { keyNameOf, priorityOf, recordAt, recordOf, tagsOf } from "./sources.ts";

/** Bounds the work of one plan, when nearly every message is blocked or filtered out. */
const MOST_SCANNED = 8192;
const EVENT_BYTES_PER_MESSAGE = 20;
/** A look-ahead reads about 1,000 small messages, or 8 MiB of large ones. */
const LOOK_AHEAD = { scannedPerMessage: 7, bytesPerScanned: 1024 } as const;

export interface Wish {
  /** With 0, the plan only moves the cursors on. */
  readonly max: number;
  /** Every message with an order key is then blocked first, and keys take turns to give several. */
  readonly keyBatch?: boolean | undefined;
}

export interface PlanParts {
  readonly store: MessageStore;
  readonly group: Group;
  readonly rotation: Rotation;
  readonly keySearch: KeySearch;
  /** The priorities above 0 that the topic has had. */
  readonly priorities: readonly number[];
  prioritySearch(queueId: number, priority: number): PrioritySearch;
}

/** A message that the group has not delivered before. */
export interface First {
  readonly position: QueuePosition;
  readonly keyName: string | undefined;
  readonly priority: number;
  readonly record: StoredRecord;
  /** It is dropped and not delivered. */
  readonly isRemoved: boolean;
}

/** A retry. `error` is the one that the message had when it was read, and `text` is its text. */
export interface Again {
  readonly message: TrackedMessage;
  readonly record: StoredRecord;
  readonly error: TrackedMessage["error"];
  readonly text: string | undefined;
}

/** What a plan does with one order key. */
interface KeyUse {
  /** How many of its messages it delivers. */
  taken: number;
  /** By priority, the positions that it passes because the key is busy. */
  readonly passed: (QueuePosition[] | undefined)[];
}

/**
 * What one receive would deliver, highest priority first. Within one: retries, then messages whose order key has come
 * free, then new ones. Making it reads the disk and changes nothing. It is valid until the group's `version` changes.
 */
export class LeasePlan {
  /** In the order of delivery. */
  readonly chosen: (First | Again)[] = [];
  readonly again: Again[] = [];
  readonly unblocked: First[] = [];
  readonly fresh: First[] = [];
  readonly keys = new Map<string, KeyUse>();
  readonly cursors: QueuePosition[] = [];
  /** The retries whose records are gone, and the ranges whose messages are all gone. */
  readonly lost = { pending: [] as QueuePosition[], ranges: [] as BlockedRange[] };
  readonly #parts: PlanParts;
  readonly #group: Group;
  readonly #isFair: boolean;
  readonly #isInBatches: boolean;
  /** Whether it is made only to find the keys for a plan of batches. */
  readonly #looksAhead: boolean;
  /** How the priorities' cursors move, by queue and priority. */
  readonly #ahead = new Map<number, { priority: number; queueId: number; offset: number; taken: number }>();
  readonly #page = new PageBudget();
  #errors: ErrorReader | undefined;
  #wanted: number;
  #eventRoomBytes: number;
  #scanned = 0;

  private constructor(parts: PlanParts, { max, keyBatch }: Wish, eventBytes: number) {
    this.#parts = parts;
    this.#group = parts.group;
    this.#isFair = sharesFairly(parts.group.settings);
    this.#isInBatches = takesBatches(parts.group, keyBatch);
    this.#looksAhead = this.#isInBatches && max === 0;
    this.#wanted = Math.min(max, parts.group.room);
    this.#eventRoomBytes = eventBytes;
  }

  /** `eventBytes` is the most that its `lease` event may take. */
  static async make(parts: PlanParts, wish: Wish, eventBytes: number): Promise<LeasePlan> {
    const plan = new LeasePlan(parts, wish, eventBytes);
    const { max } = wish;
    const { group, rotation, priorities } = parts;
    const { ready, freed } = group.keys;
    const newGoesFirst = plan.#isFair && !plan.#isInBatches && (rotation.newGoesFirst || max === 0);
    const firstQueue = rotation.planCount++;
    if (max > 0) rotation.newGoesFirst = !rotation.newGoesFirst;
    if (max > 0 && plan.#isInBatches) group.keys.turns.admitReturned();
    for (let priority: number = LIMITS.priority; priority >= 0 && !plan.isCutShort; priority--) {
      const hasCursor = priority === 0 || priorities.includes(priority);
      if (newGoesFirst && hasCursor) await plan.#takeNew(priority, firstQueue);
      if (ready.of(priority).size > 0) await plan.#takeReady(priority);
      if (plan.#isInBatches) await plan.#takeBatches(priority);
      else if (freed.of(priority).size > 0) await plan.#takeFreed(priority);
      if (!newGoesFirst && hasCursor) await plan.#takeNew(priority, firstQueue);
      if (priority > 0 && hasCursor && plan.#leavesDeliverable(priority)) plan.#wanted = 0;
    }
    return plan;
  }

  /** Whether it stopped looking with more to pass. */
  get isCutShort(): boolean {
    return this.#scanned >= MOST_SCANNED;
  }

  get ahead(): PriorityMove[] {
    return Array.from(this.#ahead.values(), ({ priority, queueId, offset, taken }) => [
      priority,
      positionOf(queueId, offset),
      taken,
    ]);
  }

  /** Whether a key has room for a message that only the next plan will find. No lower priority may then go first. */
  #leavesDeliverable(priority: number): boolean {
    const { keys } = this.#group;
    for (const [name, { passed, taken }] of this.keys) {
      if (passed[priority] && this.#keyHasRoom(name)) return true;
      const key = keys.find(name);
      if (!key?.due || keys.roomOf(key) <= taken) continue;
      for (let lower = priority - 1; lower > 0; lower--) if (key.due.of(lower).size > 0) return true;
    }
    return false;
  }

  get #hasRoom(): boolean {
    return this.#wanted > 0 && !this.#page.isFull && this.#eventRoomBytes > 0;
  }

  get #passesKeys(): boolean {
    return this.#isFair || this.#looksAhead;
  }

  /** A full plan still passes what it would not deliver, if that can bring other keys forward or let finished jobs go. */
  get #mayScan(): boolean {
    const passesOn = this.#passesKeys || this.#ahead.size > 0 || !this.#group.ahead.isEmpty;
    return (this.#hasRoom || (passesOn && this.#eventRoomBytes > 0)) && !this.isCutShort;
  }

  async #takeReady(priority: number): Promise<void> {
    const group = this.#group;
    // A message that is settled late can leave the set and return to it during a read.
    const seen = new Set<TrackedMessage>();
    for (const offered of group.keys.ready.of(priority)) {
      const key = group.keys.find(offered.keyName);
      if (key && this.#isInBatches) continue;
      for (const message of key?.due && group.keys.roomOf(key) > 1 ? key.due.of(priority) : [offered]) {
        if (!this.#hasRoom) return;
        if (key && group.keys.roomOf(key) <= this.#takenOf(key.name)) break;
        if (group.hasFailed(message) || seen.has(message)) continue;
        seen.add(message);
        if (!(await this.#takeAgain(message))) return;
      }
    }
  }

  async #takeAgain(message: TrackedMessage): Promise<boolean> {
    const { store } = this.#parts;
    const record = await recordOf(store, message);
    if (!record) this.lost.pending.push(message.position);
    if (!record || !this.#admit(record, message.keyName)) return false;
    this.#errors ??= new ErrorReader(store);
    const again = { message, record, error: message.error, text: await this.#errors.textOf(message) };
    this.again.push(again);
    this.chosen.push(again);
    return true;
  }

  /** Each key gives all that it can before the next has its turn. New messages come only with all the older ones. */
  async #takeBatches(priority: number): Promise<void> {
    const group = this.#group;
    for (const { key } of group.keys.turns.of(priority)) {
      if (!this.#hasRoom) return;
      if (this.#takenOf(key.name) > 0) continue;
      const hasRoom = (): boolean => this.#hasRoom && group.keys.roomInRate(key) > this.#takenOf(key.name);
      const older = [...key.messages];
      for (const message of [...key.dueInBatch()]) {
        if (!hasRoom() || group.hasFailed(message)) break;
        if (!(await this.#takeAgain(message))) return;
      }
      const range = key.highestBlocked === priority ? key.rangeAt(priority) : undefined;
      if (!range || this.#takenOf(key.name) < older.length || group.pending.size >= LIMITS.unsettled)
        continue;
      for (let index = 0, last: QueuePosition | undefined; hasRoom() && last !== range.last; index++) {
        const record = await this.#nextBlocked(range, index, last);
        if (!record && index === 0) return void this.lost.ranges.push(range);
        if (!record) break;
        last = positionOf(record.queueId, record.queueOffset);
        if (!this.#takeFirst(this.unblocked, record, last, key.name, priority)) return;
      }
    }
  }

  /** Each range gives one message in a round, so that a long one delays no other. */
  async #takeFreed(priority: number): Promise<void> {
    const { keys, pending } = this.#group;
    if (pending.size >= LIMITS.unsettled) return;
    const lastTaken = new Map<BlockedRange, QueuePosition>();
    let ranges: Iterable<BlockedRange> = keys.freed.of(priority);
    for (let round = 0; ; round++) {
      const withMore: BlockedRange[] = [];
      for (const range of ranges) {
        if (!this.#hasRoom) return;
        // A range can leave `freed` and return to it during a read.
        if (!this.#keyHasRoom(range.keyName) || (round === 0 && lastTaken.has(range))) continue;
        const record = await this.#nextBlocked(range, round, lastTaken.get(range));
        if (!record && round === 0) return void this.lost.ranges.push(range);
        if (!record) continue;
        const position = positionOf(record.queueId, record.queueOffset);
        if (!this.#takeFirst(this.unblocked, record, position, range.keyName, priority)) return;
        lastTaken.set(range, position);
        if (position < range.last && this.#keyHasRoom(range.keyName)) withMore.push(range);
      }
      if (withMore.length === 0) return;
      ranges = withMore;
    }
  }

  /** `index` says how many the plan has already taken of the range, of which `after` was the last. */
  async #nextBlocked(
    range: BlockedRange,
    index: number,
    after = range.first - POSITION_STEP,
  ): Promise<StoredRecord | undefined> {
    const { store, group, keySearch } = this.#parts;
    const known = range.known.at(-1 - index);
    return (
      (known !== undefined && known > after ? await recordAt(store, group, known) : undefined) ??
      (await keySearch.firstBlocked(group, range, after + POSITION_STEP))
    );
  }

  async #takeNew(priority: number, firstQueue: number): Promise<void> {
    const { store, group } = this.#parts;
    const queueCount = group.cursors.length;
    for (let step = 0; step < queueCount && this.#mayScan; step++) {
      const queueId = (firstQueue + step) % queueCount;
      if (!hasUnseen(store, group, queueId)) continue;
      await (priority === 0 ? this.#scanQueue(queueId) : this.#scanPriority(queueId, priority));
    }
  }

  async #scanQueue(queueId: number): Promise<void> {
    const { store, group } = this.#parts;
    const queue = store.queues.of(group.id.topic, queueId);
    const from = group.cursors[queueId] as number;
    let offset = from;
    let leftOver: StoredRecord | undefined;
    for (const chosenBefore = this.chosen.length; offset < queue.maxOffset && !leftOver && this.#mayScan; ) {
      const selection = {
        limit: this.#readLimit(offset - from, chosenBefore),
        maxBytes: LIMITS.pageBytes,
        tags: tagsOf(group),
      };
      const { records, nextOffset } = await store.reader.read(queue, offset, selection);
      leftOver = records.find((record) => {
        const priority = priorityOf(record);
        return !(priority > 0 && this.#passTaken(record, priority)) && !this.#consider(record, priority);
      });
      const reached = leftOver?.queueOffset ?? nextOffset;
      this.#scanned += reached - offset;
      offset = reached;
    }
    if (offset > from) this.cursors.push(positionOf(queueId, offset));
    this.#eventRoomBytes -= EVENT_BYTES_PER_MESSAGE;
  }

  async #scanPriority(queueId: number, priority: number): Promise<void> {
    const group = this.#group;
    const search = this.#parts.prioritySearch(queueId, priority);
    let offset = Math.max(group.cursors[queueId] as number, group.ahead.offsetIn(queueId, priority));
    const [scannedBefore, chosenBefore] = [this.#scanned, this.chosen.length];
    while (this.#mayScan && (this.#hasRoom || this.#passesKeys)) {
      const page = await search.pageFrom(
        offset,
        this.#readLimit(this.#scanned - scannedBefore, chosenBefore),
      );
      if (!page) return;
      this.#scanned += Math.max(1, page.length);
      for (const record of page) {
        if (!this.#consider(record, priority)) return;
        offset = record.queueOffset + 1;
        this.#moveAhead(queueId, priority, offset, 1);
      }
    }
  }

  /** What it still wants, and more the more that this scan has had to pass, so that little is read in vain. */
  #readLimit(scanned: number, chosenBefore: number): number {
    const passed = scanned - (this.chosen.length - chosenBefore);
    return Math.min(LIMITS.pageMessages, Math.max(1, this.#wanted) + passed);
  }

  /** True if a priority's cursor has already taken this message, which the main cursor then only passes. */
  #passTaken({ queueId, queueOffset }: StoredRecord, priority: number): boolean {
    const offset =
      this.#ahead.get(cursorIdOf(queueId, priority))?.offset ?? this.#group.ahead.offsetIn(queueId, priority);
    if (queueOffset < offset) this.#moveAhead(queueId, priority, offset, -1);
    return queueOffset < offset;
  }

  #moveAhead(queueId: number, priority: number, offset: number, change: number): void {
    const id = cursorIdOf(queueId, priority);
    const move = this.#ahead.get(id);
    if (move) {
      move.offset = offset;
      move.taken += change;
    } else {
      this.#ahead.set(id, { priority, queueId, offset, taken: change });
      this.#eventRoomBytes -= 2 * EVENT_BYTES_PER_MESSAGE;
    }
  }

  /** False if the plan is full, and the cursor must stop before this message. */
  #consider(record: StoredRecord, priority: number): boolean {
    const hasRoom = this.#hasRoom;
    if (!hasRoom && !(this.#passesKeys && this.#eventRoomBytes > 0)) return false;
    const position = positionOf(record.queueId, record.queueOffset);
    const keyName = keyNameOf(record);
    if (keyName !== undefined && this.#mustPass(keyName, priority, hasRoom)) {
      const { passed } = this.#useOf(keyName);
      if (this.#looksAhead)
        this.#scanned += LOOK_AHEAD.scannedPerMessage + Math.floor(record.size / LOOK_AHEAD.bytesPerScanned);
      passed[priority] ??= [];
      if (passed[priority].push(position) === 1)
        this.#eventRoomBytes -= 3 * (EVENT_BYTES_PER_MESSAGE + keyName.length);
      return true;
    }
    if (this.#group.pending.has(position)) return true;
    return hasRoom && this.#takeFirst(this.fresh, record, position, keyName, priority);
  }

  #mustPass(keyName: string, priority: number, hasRoom: boolean): boolean {
    if (this.#isInBatches) return true;
    // Once one message of a key is passed, so are its later ones, even if the key comes free meanwhile.
    if (this.keys.get(keyName)?.passed[priority] || this.#group.keys.find(keyName)?.rangeAt(priority))
      return true;
    // A key that has just been served waits in its range, where keys take turns, and not in the others' way.
    return !this.#keyHasRoom(keyName) || (!hasRoom && this.#parts.rotation.wasServed(keyName));
  }

  #keyHasRoom(keyName: string): boolean {
    const { keys } = this.#group;
    return keys.roomForNew(keys.find(keyName)) > this.#takenOf(keyName);
  }

  #takenOf(keyName: string): number {
    return this.keys.get(keyName)?.taken ?? 0;
  }

  #useOf(keyName: string): KeyUse {
    let use = this.keys.get(keyName);
    if (!use) {
      use = { taken: 0, passed: [] };
      this.keys.set(keyName, use);
    }
    return use;
  }

  #takeFirst(
    list: First[],
    record: StoredRecord,
    position: QueuePosition,
    keyName: string | undefined,
    priority: number,
  ): boolean {
    const isRemoved = this.#group.removals.positions.has(position);
    if (!isRemoved && !this.#admit(record, keyName)) return false;
    const first = { position, keyName, priority, record, isRemoved };
    list.push(first);
    if (isRemoved) this.#eventRoomBytes -= 2 * EVENT_BYTES_PER_MESSAGE + 3 * (keyName?.length ?? 0);
    else this.chosen.push(first);
    return true;
  }

  /** Counts a message in, unless it would overfill the page. */
  #admit(record: StoredRecord, keyName: string | undefined): boolean {
    if (!this.#page.admit(record)) return false;
    this.#wanted--;
    this.#eventRoomBytes -= EVENT_BYTES_PER_MESSAGE + 3 * (keyName?.length ?? 0);
    if (keyName === undefined) return true;
    this.#useOf(keyName).taken++;
    if (this.#isFair) this.#parts.rotation.noteServed(keyName);
    return true;
  }
}
