/** How far a group has come, worked out from its state and the queues. */

import type { GroupInfo, Sought } from "../../api/types.ts";
import { hasCode } from "../../runtime/errors.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import type { MessageStore } from "../../store/message-store.ts";
import type { ConsumeQueue } from "../../store/queues/consume-queue.ts";
import type { Rules } from "../topics/policy.ts";
import type { BlockedRange } from "./blocked-range.ts";
import { offsetOf, positionOf, type QueuePosition, queueIdOf } from "./events.ts";
import type { Group, TrackedMessage } from "./group.ts";
import { allBlocked } from "./key-search.ts";
import { keptPosition } from "./messages.ts";
import { isSameFilter, shownSettings } from "./options.ts";
import { countTaken } from "./priority-search.ts";
import { firstRecordFrom, queueOf, recordOf, tagsOf } from "./sources.ts";
import { ScanBudget, TagCounts } from "./tag-counts.ts";

const tagCounts = new WeakMap<Group, TagCounts>();

/** For each queue, the first position that the group has yet to deliver, or has delivered once and still waits on. */
export function firstNeededPositions(group: Group): QueuePosition[] {
  const first = group.cursors.map((offset, queueId) => positionOf(queueId, offset));
  const lower = (position: QueuePosition): void => {
    first[queueIdOf(position)] = Math.min(position, first[queueIdOf(position)] ?? position);
  };
  for (const range of group.keys.blocked) lower(range.first);
  for (const message of group.pending.values()) if (!outlivesRetention(message)) lower(message.position);
  return first;
}

/** A retry is held, as is a job that was put off. A message on its first delivery expires as one that was never delivered does. */
export function outlivesRetention(message: TrackedMessage): boolean {
  if (message.copy) return true;
  if (message.group.settings.retriesExpire) return false;
  return (
    message.error !== undefined ||
    message.attempt > (message.lease === undefined ? 0 : 1) ||
    message.redelivered ||
    (message.lease === undefined && message.dueAt > 0)
  );
}

/** Retention can take a message at any moment, and a damaged one is no reason to hide the counts. */
function ifReadable(reading: Promise<StoredRecord | undefined>): Promise<StoredRecord | undefined> {
  return reading.catch((error: unknown) => {
    if (!hasCode(error, "offset_expired", "store_damaged")) throw error;
    return undefined;
  });
}

async function oldestTimes(
  store: MessageStore,
  group: Group,
): Promise<{ pending: number; perishable: number }> {
  let perishable = Number.POSITIVE_INFINITY;
  for (const position of firstNeededPositions(group)) {
    const record = await ifReadable(firstRecordFrom(store, group, position, tagsOf(group)));
    perishable = Math.min(perishable, record?.storedAt ?? perishable);
  }
  const firstRetries = new Map<number, TrackedMessage>();
  for (const message of group.pending.values()) {
    const first = firstRetries.get(queueIdOf(message.position));
    if (outlivesRetention(message) && message.position < (first?.position ?? Number.POSITIVE_INFINITY))
      firstRetries.set(queueIdOf(message.position), message);
  }
  let pending = perishable;
  for (const message of firstRetries.values()) {
    const record = await ifReadable(recordOf(store, message));
    if (record)
      pending = Math.min(
        pending,
        record.topic === group.id.topic ? record.storedAt : keptPosition(record).storedAt,
      );
  }
  return { pending, perishable };
}

/** Undefined if the group takes every message. */
function tagCountsOf(store: MessageStore, group: Group): TagCounts | undefined {
  const tags = tagsOf(group);
  if (!tags) return undefined;
  const known = tagCounts.get(group);
  const counts = known && isSameFilter(known.tags, tags) ? known : new TagCounts(store.reader, tags);
  tagCounts.set(group, counts);
  return counts;
}

/** Each queue that exists, with the first offset in it that the group has yet to look at. */
function unseenFrom(store: MessageStore, group: Group): [ConsumeQueue, offset: number][] {
  return group.cursors.flatMap((offset, queueId): [ConsumeQueue, number][] => {
    const queue = store.queues.find(group.id.topic, queueId);
    return queue ? [[queue, Math.max(offset, queue.minOffset)]] : [];
  });
}

/** Reads what `lagOf` needs to be exact for a group with tags, as far as the budget goes. */
export async function countTags(store: MessageStore, group: Group, budget: ScanBudget): Promise<void> {
  const counts = tagCountsOf(store, group);
  if (counts)
    for (const [queue, offset] of unseenFrom(store, group)) await counts.catchUp(queue, offset, budget);
}

/** The removed jobs that the group has yet to reach, and that have not expired. */
function removedPositions(store: MessageStore, group: Group): QueuePosition[] {
  return [...group.removals.positions].filter(
    (position) => offsetOf(position) >= queueOf(store, group, position).minOffset,
  );
}

/** From memory alone. */
export function lagOf(store: MessageStore, group: Group): number {
  let lag = -group.ahead.takenCount - removedPositions(store, group).length;
  for (const range of group.keys.blocked) lag += range.count;
  const counts = tagCountsOf(store, group);
  for (const [queue, offset] of unseenFrom(store, group))
    lag += Math.min(
      store.sizes.countFrom(queue, offset),
      counts?.ahead(queue, offset) ?? Number.POSITIVE_INFINITY,
    );
  return group.pending.size + Math.max(0, lag);
}

export async function infoOf(
  store: MessageStore,
  group: Group,
  { keepsUnconsumed, compacts, retentionMs }: Rules,
  budget: ScanBudget = new ScanBudget(),
): Promise<GroupInfo> {
  const oldest = await oldestTimes(store, group);
  await countTags(store, group, budget);
  return {
    topic: group.id.topic,
    name: group.id.group,
    ...shownSettings(group.settings),
    paused: group.paused,
    lag: lagOf(store, group),
    leased: group.leasedCount,
    retrying: group.pending.size - group.leasedCount,
    dead: group.dead.size,
    expired: group.expired,
    filtered: group.filtered,
    oldestPendingAt: Number.isFinite(oldest.pending) ? oldest.pending : null,
    atRisk: !keepsUnconsumed && !compacts && store.clock.now() - oldest.perishable >= retentionMs / 2,
  };
}

/** What moving the cursors to `targets` would do. */
export async function effectOfSeek(
  store: MessageStore,
  group: Group,
  targets: readonly number[],
): Promise<Sought> {
  let skipped = 0;
  let replayed = 0;
  // The queues are counted first, as if all before a cursor were settled and all past it not. These put that right.
  const correct = (position: QueuePosition, count: number): void => {
    if (offsetOf(position) < (targets[queueIdOf(position)] ?? 0)) skipped += count;
    else replayed -= count;
  };
  const [counts, budget] = [tagCountsOf(store, group), new ScanBudget()];
  for (const [queue, cursor] of unseenFrom(store, group)) {
    const target = targets[queue.queueId] ?? cursor;
    const [from, to] = [Math.min(cursor, target), Math.max(cursor, target)];
    const count = counts
      ? await counts.between(queue, from, to, budget)
      : store.sizes.countFrom(queue, from) -
        store.sizes.countFrom(queue, to) +
        Math.max(0, to - Math.max(from, queue.maxOffset));
    if (target > cursor) skipped += count;
    else replayed += count;
  }
  for (const { position, priority } of group.pending.values())
    if (!group.isUnseen(position, priority)) correct(position, 1);
  for (const position of removedPositions(store, group)) correct(position, -1);
  for (const cursor of group.ahead.saved) {
    const [, position, taken] = cursor;
    const passed = await countTaken(store, group, cursor, targets[queueIdOf(position)] ?? 0);
    skipped -= passed;
    replayed += taken - passed;
  }
  const divided: BlockedRange[] = [];
  for (const range of [...group.keys.blocked]) {
    const target = targets[queueIdOf(range.first)] ?? 0;
    if (offsetOf(range.first) >= target || offsetOf(range.last) < target) correct(range.first, range.count);
    else divided.push(range);
  }
  for await (const positions of allBlocked(store, group, divided))
    for (const position of positions) correct(position, 1);
  return { skipped: Math.max(0, skipped), replayed: Math.max(0, replayed) };
}
