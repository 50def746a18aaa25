/**
 * The one rule for what outlives its retention. Pure. An expired message is wanted:
 *
 * | If                                                  | And then                         |
 * |-----------------------------------------------------|----------------------------------|
 * | under `keepUnconsumed`, a group has yet to settle it | readers still see it             |
 * | under `compact`, it is the newest of its order key  | readers still see it             |
 * | it is a retry or a dead letter, within the quota    | it is held, for its group alone  |
 * | it is delayed or prepared                           | its parked record stays          |
 * | it is within its topic's own `dedupWindow`          | its record stays, hidden         |
 *
 * A job's result and its last progress stay for as long as its message. All else is hidden, and the cleaner keeps only what readers see and what is held, parked or within such a window.
 */
import type { StoredRecord } from "../../store/format/record.ts";
import { type OffsetRange, OffsetRanges } from "../../store/queues/offset-ranges.ts";
import { offsetOf, positionOf, type QueuePosition, queueIdOf } from "../groups/events.ts";
import type { Group, TrackedMessage } from "../groups/group.ts";
import { outlivesRetention } from "../groups/progress.ts";
import { keyNameOf, passesTags, priorityOf } from "../groups/sources.ts";
import type { BrokerState } from "../state.ts";
import type { Rules } from "../topics/policy.ts";

const EVERY_OFFSET = OffsetRanges.between(0, Number.POSITIVE_INFINITY);

/** The offsets of one queue that may not be hidden. */
export interface Wanted {
  readonly surely: OffsetRanges;
  /** These, and those at which it depends on the message's tag or order key. `isWanted` tells. */
  readonly possibly: OffsetRanges;
}

/**
 * What a topic's groups want, by queue. A retry or dead letter stays visible until it is held, unless it is among
 * `unholdable`.
 */
export function wantedOffsets(
  groups: readonly Group[],
  rules: Rules,
  unholdable?: ReadonlySet<TrackedMessage>,
): (queueId: number) => Wanted {
  if (groups.length === 0 && rules.waitsForGroup)
    return () => ({ surely: EVERY_OFFSET, possibly: EVERY_OFFSET });
  const [sure, doubtful] = [new Map<number, OffsetRange[]>(), new Map<number, OffsetRange[]>()];
  const want = (ranges: typeof sure, first: QueuePosition, lastOffset: number): void => {
    const ofQueue = ranges.get(queueIdOf(first)) ?? [];
    ofQueue.push([offsetOf(first), lastOffset + 1]);
    ranges.set(queueIdOf(first), ofQueue);
  };
  for (const group of groups) {
    for (const message of toHold(group, rules))
      if (!unholdable?.has(message)) want(sure, message.position, offsetOf(message.position));
    if (!rules.keepsUnconsumed) continue;
    for (const [queueId, cursor] of group.cursors.entries())
      want(
        group.settings.tags.length > 0 ? doubtful : sure,
        positionOf(queueId, cursor),
        Number.POSITIVE_INFINITY,
      );
    // One that is held may still be visible. One from RocketMQ may have a made-up position, below 0.
    for (const position of group.pending.keys()) if (position >= 0) want(sure, position, offsetOf(position));
    for (const { first, last } of group.keys.blocked) want(doubtful, first, offsetOf(last));
  }
  return (queueId) => {
    const surely = OffsetRanges.of(sure.get(queueId) ?? []);
    return { surely, possibly: surely.union(OffsetRanges.of(doubtful.get(queueId) ?? [])) };
  };
}

/** For a message that is possibly wanted, and not surely. */
export function isWanted(groups: readonly Group[], record: StoredRecord): boolean {
  const position = positionOf(record.queueId, record.queueOffset);
  // What a priority's cursor has taken stays until the main one has passed it, which keeps the lag exact.
  return groups.some((group) =>
    group.isUnseen(position, 0)
      ? passesTags(group, record)
      : group.keys.blocked.size > 0 && group.isBlocked(position, priorityOf(record), keyNameOf(record)),
  );
}

/**
 * A group's messages that must be held before they are hidden. Under `keepUnconsumed`, a retry is never hidden.
 * Compaction hides without telling the group, so there a first delivery is held too.
 */
export function* toHold(
  { pending, dead }: Group,
  { keepsUnconsumed, compacts }: Rules,
): Generator<TrackedMessage> {
  for (const message of keepsUnconsumed ? [] : pending.values())
    if (!message.copy && (compacts || outlivesRetention(message))) yield message;
  for (const message of dead.values()) if (!message.copy) yield message;
}

/** The held records, and those with the error texts of retries and dead letters. Lowest first. */
export function heldLogOffsets({ groups }: BrokerState): number[] {
  const logOffsets = new Set<number>();
  for (const { pending, dead } of groups) {
    for (const messages of [pending, dead]) {
      for (const { copy, error } of messages.values()) {
        if (copy) logOffsets.add(copy[0]);
        if (typeof error === "object") logOffsets.add(error[0]);
      }
    }
  }
  return [...logOffsets].sort((a, b) => a - b);
}
