/**
 * A disk that was rolled back whole looks sound to its own broker. So a copy that has not been level with a leader
 * since its broker started compares itself with the others before it leads. Pure.
 */
import { divergenceOffset, type History } from "../../store/replication/epoch-history.ts";
import type { ShardState } from "../zookeeper/nodes.ts";
import type { View } from "../zookeeper/view.ts";

export interface CopyPosition extends History {
  /** It knows that every write below this log offset was acknowledged. */
  readonly acknowledged: number;
}

/** What each running copy said. A damaged one, or one that cannot be compared, has no position. */
export type Positions = ReadonlyMap<number, CopyPosition | undefined>;

/** Whether `other` has all that `own` can have acknowledged, and more: writes that surely were, or that may have been. */
export function surplusOf(own: CopyPosition, other: CopyPosition): "acknowledged" | "in doubt" | undefined {
  const shared = divergenceOffset(own, other);
  if (shared === undefined) return other.acknowledged > own.end ? "acknowledged" : undefined;
  if (own.acknowledged > shared) return undefined;
  if (other.acknowledged > shared) return "acknowledged";
  // A tail that a later leader cut was never acknowledged. What a later leader wrote may have been.
  const hasLaterEpoch = own.epochs.some(([, , start]) => start >= shared && start < own.end);
  return other.end > shared && !hasLaterEpoch ? "in doubt" : undefined;
}

/**
 * The shard's copies once `self` has made way for a fuller one, if there is one. That one takes its place in the
 * in-sync set, unless this copy is known to lack acknowledged writes: then nothing says that the other has them all.
 */
export function makeWay(
  { replicas, inSync }: ShardState,
  self: number,
  own: CopyPosition,
  others: Positions,
): { readonly broker: number; readonly replicas: number[]; readonly inSync: number[] } | undefined {
  const fuller = [...others]
    .flatMap(([broker, other]) => {
      const surplus = other && surplusOf(own, other);
      return other && surplus ? { broker, surplus, end: other.end } : [];
    })
    .sort((a, b) => b.end - a.end);
  const rest = inSync.filter((broker) => broker !== self);
  const member = fuller.find(({ broker }) => rest.includes(broker));
  const broker = (member ?? fuller[0])?.broker;
  if (broker === undefined) return undefined;
  const lacksWrites = fuller.some(({ surplus }) => surplus === "acknowledged");
  if (member || (lacksWrites && rest.length > 0)) return { broker, replicas, inSync: rest };
  return { broker, replicas: [...new Set([...replicas, broker])], inSync: [...rest, broker] };
}

/** A write needs `minInSync` copies anyway. One that is in sync has every write, and so speaks for those that are silent. */
export function hasHeardEnough(
  { inSync }: ShardState,
  minInSync: number,
  others: Positions,
  runningCount: number,
): boolean {
  const hasWitness = inSync.some((broker) => others.get(broker));
  return others.size >= minInSync - 1 && (hasWitness || others.size === runningCount);
}

/** Where a copy ends, and in which epoch. Its list of epochs is its leader's, and may go further. */
export function tipOf({ epochs, end }: History): { epoch: number; end: number } {
  return { epoch: epochs.findLast(([, , start]) => start < end)?.[0] ?? 0, end };
}

/** The brokers that refuse a shard's leader, fullest first. A later epoch beats a longer log, whose tail it has cut. */
export function fullerThanLeader(
  { brokers }: Pick<View, "brokers">,
  shard: number,
  leader: number | null,
): number[] {
  if (leader === null) return [];
  return [...brokers]
    .flatMap(([broker, { fuller = [] }]) => fuller.map((copy) => ({ ...copy, broker })))
    .filter((copy) => copy.shard === shard && copy.broker !== leader)
    .sort((a, b) => b.epoch - a.epoch || b.end - a.end)
    .map(({ broker }) => broker);
}
