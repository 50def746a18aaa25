/**
 * Which shards the controller moves by itself. Pure. A move only names the brokers that a shard should be on:
 * `decide` drops the others once all of those are in sync, so no move can cost a shard its last copies.
 */
import type { MoveReason } from "../api/cluster-types.ts";
import type { ClusterState } from "./cluster-state.ts";
import { cheapest, inZoneOf, Tally, takersOf } from "./costs.ts";
import { isBeingUpgraded, isPresent } from "./decisions.ts";
import type { Standing } from "./observations.ts";
import type { ShardState } from "./zookeeper/nodes.ts";

/** How many copies a broker receives at once, and how many it sends. */
export const COPIES_AT_ONCE = 2;

export interface Move {
  readonly replicas: number[];
  readonly reason: MoveReason;
}

/** One broker's copy of a shard. `crowding` is how many of the shard's others are in its zone. */
interface Copy extends Pick<ShardState, "leader" | "replicas"> {
  readonly id: number;
  readonly from: number;
  readonly crowding: number;
}

/** The moves to begin or to change. What is urgent comes first, and the rest waits until nothing is. */
export function planMoves(cluster: ClusterState, standing: Standing): Map<number, Move> {
  const plan = new MovePlan(cluster, standing);
  if (plan.replaceUnwanted() && !isBeingUpgraded(cluster) && plan.spreadCopies()) plan.spreadLeaders();
  return plan.moves;
}

class MovePlan {
  readonly moves = new Map<number, Move>();
  readonly #cluster: ClusterState;
  readonly #standing: Standing;
  readonly #takers: number[];
  /** By broker, as they will be once every move has ended. */
  readonly #copies = new Tally<number>();
  readonly #firsts = new Tally<number>();
  /** By broker, the copies that are being made. */
  readonly #receiving = new Tally<number>();
  readonly #sending = new Tally<number | null>();
  /** Those of them that are overdue. They must not hold up what is urgent. */
  readonly #overdueTo = new Tally<number>();
  readonly #overdueFrom = new Tally<number | null>();

  constructor(cluster: ClusterState, standing: Standing) {
    this.#cluster = cluster;
    this.#standing = standing;
    this.#takers = takersOf(cluster);
    for (const id of cluster.shards.keys()) this.#count(id, 1);
  }

  /** Replaces lost and draining brokers, first in the shards with the fewest copies. False if some must wait their turn. */
  replaceUnwanted(): boolean {
    const cluster = this.#cluster;
    const { isLost, isSteady } = this.#standing;
    const unwantedIn = (id: number): number[] =>
      this.#targetOf(id).filter((broker) => isLost(broker) || cluster.known.get(broker)?.draining);
    const workingIn = ([id, { inSync }]: [number, ShardState]): number =>
      inSync.filter((broker) => isPresent(cluster, id, broker)).length;
    const needy = [...cluster.shards].filter(
      ([id, { leader }]) => leader !== null && unwantedIn(id).length > 0,
    );
    let isDone = true;
    for (const [id, { leader, replicas }] of needy.sort((a, b) => workingIn(a) - workingIn(b))) {
      const unwanted = unwantedIn(id);
      const reason = unwanted.some(isLost) ? "heal" : "drain";
      for (const from of unwanted) {
        const target = this.#targetOf(id);
        const staying = target.filter((broker) => !unwanted.includes(broker));
        const to = cheapest(
          this.#takers.filter((broker) => !target.includes(broker)),
          (broker) => [
            Number(this.#overdueTo.of(broker) > 0),
            inZoneOf(cluster, broker, staying),
            Number(!replicas.includes(broker)),
            Number(!isSteady(broker)),
            this.#copies.of(broker),
            this.#receiving.of(broker),
          ],
        );
        if (to === undefined) break;
        const extraTurns = Math.min(COPIES_AT_ONCE, this.#overdueFrom.of(leader));
        if (replicas.includes(to) || (this.#mayReceive(to) && this.#maySend(leader, extraTurns)))
          this.#replace(id, from, to, reason);
        else isDone = false;
      }
    }
    return isDone;
  }

  /** Gives the broker with the fewest copies another, while that improves anything. False if more must wait their turn. */
  spreadCopies(): boolean {
    const takers = new Set(this.#takers.filter(this.#standing.isSteady));
    const copies = [...this.#settledShards()].flatMap(([id, { replicas, leader }]) =>
      replicas.map((from) => ({
        id,
        from,
        leader,
        replicas,
        crowding: inZoneOf(this.#cluster, from, replicas),
      })),
    );
    const byBroker = Map.groupBy(copies, ({ from }) => from);
    const crowded = copies.filter(({ crowding }) => crowding > 0);
    while (takers.size > 0) {
      const to = cheapest(takers, (broker) => [
        this.#copies.of(broker),
        this.#receiving.of(broker),
      ]) as number;
      const surplus = [...byBroker].flatMap(([from, own]) => (this.#surplusOf(from, to) > 1 ? own : []));
      const best = this.#bestFor(to, [...crowded, ...surplus]);
      if (!best) takers.delete(to);
      else if (!this.#mayReceive(to) || !this.#maySend(best.leader)) return false;
      else
        this.#replace(
          best.id,
          best.from,
          to,
          this.#crowdingAfter(best, to) < best.crowding ? "zones" : "balance",
        );
    }
    return this.moves.size + this.#cluster.reassignments.size === 0;
  }

  /** Only the order of a shard's replicas changes, so nothing is copied. */
  spreadLeaders(): void {
    for (const [id, { replicas }] of this.#settledShards()) {
      const [first, ...followers] = replicas as [number, ...number[]];
      const next = cheapest(followers, (broker) => [this.#firsts.of(broker)]);
      if (next !== undefined && this.#firsts.of(first) - this.#firsts.of(next) > 1)
        this.#move(id, [next, ...replicas.filter((broker) => broker !== next)], "balance");
    }
  }

  /** A copy whose move would spread its shard over more zones, or else one from a broker with at least two more. */
  #bestFor(to: number, copies: readonly Copy[]): Copy | undefined {
    const gainOf = (copy: Copy): number => copy.crowding - this.#crowdingAfter(copy, to);
    const helps = (copy: Copy): boolean =>
      gainOf(copy) >= (this.#surplusOf(copy.from, to) > 1 ? 0 : 1) &&
      !copy.replicas.includes(to) &&
      !this.moves.has(copy.id);
    return cheapest(copies.filter(helps), (copy) => [
      -gainOf(copy),
      -this.#surplusOf(copy.from, to),
      this.#sending.of(copy.leader),
      Number(copy.from === copy.leader),
    ]);
  }

  #crowdingAfter({ from, replicas }: Copy, to: number): number {
    return inZoneOf(this.#cluster, to, replicas, from);
  }

  #surplusOf(from: number, to: number): number {
    return this.#copies.of(from) - this.#copies.of(to);
  }

  /** Those that are whole on steady brokers, are not moving, and were not placed by hand since the last broker joined. */
  #settledShards(): Map<number, ShardState> {
    const { shards, reassignments, known } = this.#cluster;
    const newestBroker = Math.max(...known.keys());
    const isSettled = ([id, { replicas, inSync, leader, pinnedUpTo = 0 }]: [number, ShardState]): boolean =>
      leader !== null &&
      pinnedUpTo < newestBroker &&
      !reassignments.has(id) &&
      !this.moves.has(id) &&
      replicas.every((broker) => inSync.includes(broker) && this.#standing.isSteady(broker));
    return new Map([...shards].filter(isSettled));
  }

  #mayReceive(broker: number): boolean {
    return this.#receiving.of(broker) < COPIES_AT_ONCE;
  }

  #maySend(leader: number | null, extraTurns = 0): boolean {
    return this.#sending.of(leader) < COPIES_AT_ONCE + extraTurns;
  }

  #targetOf(id: number): readonly number[] {
    const { reassignments, shards } = this.#cluster;
    return (this.moves.get(id) ?? reassignments.get(id) ?? (shards.get(id) as ShardState)).replicas;
  }

  #replace(id: number, from: number, to: number, reason: MoveReason): void {
    this.#move(
      id,
      this.#targetOf(id).map((broker) => (broker === from ? to : broker)),
      reason,
    );
  }

  #move(id: number, replicas: number[], reason: MoveReason): void {
    this.#count(id, -1);
    this.moves.set(id, { replicas, reason });
    this.#count(id, 1);
  }

  #count(id: number, amount: 1 | -1): void {
    const { shards, brokers, reassignments } = this.#cluster;
    const { leader, inSync } = shards.get(id) as ShardState;
    const target = this.#targetOf(id);
    const isCopying = leader !== null && (this.moves.has(id) || reassignments.has(id));
    this.#firsts.add(target[0] as number, amount);
    for (const broker of target) {
      this.#copies.add(broker, amount);
      if (!isCopying || inSync.includes(broker) || !brokers.has(broker)) continue;
      this.#receiving.add(broker, amount);
      this.#sending.add(leader, amount);
      if (!this.#standing.isOverdue(id, broker)) continue;
      this.#overdueTo.add(broker, amount);
      this.#overdueFrom.add(leader, amount);
    }
  }
}
