/** Turns a plan into the event that carries it out. */
import { type LeaseEvent, type QueuePosition, withPriority } from "./events.ts";
import type { Group } from "./group.ts";
import type { Again, First, LeasePlan } from "./lease-plan.ts";

/** How many positions of blocked messages a group may cache, shared among its ranges. */
const KNOWN_POSITIONS = 500_000;
const KNOWN_POSITIONS_PER_RANGE = 4096;

export interface LeaseTerms {
  readonly lease: string;
  readonly nowMs: number;
  readonly leaseMs: number;
  readonly worker: string | undefined;
  readonly compacts: boolean;
}

type Passed = [keyName: string, priority: number, positions: QueuePosition[]];

/** Undefined if it would change nothing. `again` are those of the plan's retries that still stand. */
export function leaseEventOf(
  group: Group,
  plan: LeasePlan,
  again: readonly Again[],
  { lease, nowMs, leaseMs, worker, compacts }: LeaseTerms,
): LeaseEvent | undefined {
  const { cursors, fresh, unblocked, ahead } = plan;
  if (cursors.length + ahead.length + unblocked.length + again.length === 0) return undefined;
  const { timeout, rate, keyRate } = group.settings;
  const blocked = passedIn(plan).map(([keyName, priority, positions]) =>
    withPriority(
      [keyName, positions[0] as QueuePosition, positions.at(-1) as QueuePosition, positions.length] as const,
      priority,
    ),
  );
  const dropped =
    group.removals.size > 0 ? [...fresh, ...unblocked].filter(({ isRemoved }) => isRemoved) : [];
  return {
    type: "lease",
    ...group.id,
    lease,
    until: nowMs + Math.min(leaseMs, timeout ?? leaseMs),
    cursors,
    fresh: fresh.map(freshEntryOf),
    ...(unblocked.length > 0 && {
      unblocked: unblocked.map(({ position, keyName, priority }) =>
        withPriority([position, keyName as string] as const, priority),
      ),
    }),
    ...(unblocked.length > 0 && compacts && { compacts }),
    ...(again.length > 0 && { again: again.map(({ message }) => message.position) }),
    ...(blocked.length > 0 && { blocked }),
    ...(ahead.length > 0 && { ahead }),
    ...(dropped.length > 0 && { dropped: dropped.map(({ position }) => position) }),
    ...(worker !== undefined && { worker }),
    ...(timeout !== undefined && { timesOutAt: nowMs + timeout }),
    ...((rate ?? keyRate) && { at: nowMs }),
  };
}

/** Once the event is applied: adds the positions that it blocked to their range's cache, if that had all before them. */
export function cacheBlocked({ keys }: Group, plan: LeasePlan): void {
  const share = Math.min(KNOWN_POSITIONS_PER_RANGE, Math.ceil(KNOWN_POSITIONS / keys.blocked.size));
  for (const [keyName, priority, positions] of passedIn(plan)) {
    const range = keys.find(keyName)?.rangeAt(priority);
    if (!range || range.known.length + positions.length !== range.count) continue;
    const room = share - range.known.length;
    if (room > 0) range.known = positions.slice(0, room).reverse().concat(range.known);
  }
}

function passedIn({ keys }: LeasePlan): Passed[] {
  const all: Passed[] = [];
  for (const [keyName, { passed }] of keys)
    passed.forEach((positions, priority) => void (positions && all.push([keyName, priority, positions])));
  return all;
}

function freshEntryOf({ position, keyName, priority }: First): LeaseEvent["fresh"][number] {
  if (priority > 0) return [position, keyName ?? null, priority];
  return keyName === undefined ? position : [position, keyName];
}
