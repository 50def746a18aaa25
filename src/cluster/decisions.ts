/** What the controller decides, as pure functions of the cluster's state. */

import { FIRST_FORMAT } from "../store/format/version.ts";
import type { Config, Registration, ShardState } from "./zookeeper/nodes.ts";
import type { View } from "./zookeeper/view.ts";

export interface ClusterState {
  readonly config: Pick<Config, "shards" | "replicas" | "minInSync">;
  readonly brokers: ReadonlyMap<number, Pick<Registration, "sound" | "stopping" | "format">>;
  readonly shards: ReadonlyMap<number, ShardState>;
  readonly reassignments: ReadonlyMap<number, { readonly replicas: readonly number[] }>;
  readonly wantsPreferred: boolean;
}

const NEW_SHARD: ShardState = { replicas: [], leader: null, epoch: 0, inSync: [] };

class Tally<Key> {
  readonly #counts = new Map<Key, number>();

  of(key: Key): number {
    return this.#counts.get(key) ?? 0;
  }

  add(key: Key, amount = 1): void {
    this.#counts.set(key, this.of(key) + amount);
  }
}

/** The new state of each shard that must change. Deciding again on the result changes nothing. */
export function decide(cluster: ClusterState): Map<number, ShardState> {
  const shards = place(cluster);
  const led = new Tally<number | null>();
  for (const { leader } of shards.values()) led.add(leader);
  const changes = new Map<number, ShardState>();
  for (const [id, placed] of shards) {
    const next = nextState(cluster, id, placed, led);
    led.add(placed.leader, -1);
    led.add(next.leader);
    if (!isSame(next, cluster.shards.get(id))) changes.set(id, next);
  }
  return changes;
}

/** The newest store format that every broker can read. One that is down counts with the release it last ran. */
export function readableFormat({
  brokers,
  known,
  shards,
}: Pick<View, "brokers" | "known" | "shards">): number {
  const all = new Set([...brokers.keys(), ...[...shards.values()].flatMap(({ replicas }) => replicas)]);
  return Math.min(...Array.from(all, (id) => (brokers.get(id) ?? known.get(id))?.format ?? FIRST_FORMAT));
}

/** Whether a broker is running with a checked replica of a shard, and so can follow or lead. */
export function isPresent(
  { brokers }: Pick<ClusterState, "brokers">,
  shard: number,
  broker: number,
): boolean {
  const registration = brokers.get(broker);
  return registration !== undefined && !registration.stopping && registration.sound.includes(shard);
}

/**
 * Drops brokers from an in-sync set, but never below `minInSync`. Nothing is acknowledged while one of those
 * that stay is away, so it still has every write, and can take over if the others are lost.
 */
export function shrink(
  inSync: readonly number[],
  isGone: (broker: number) => boolean,
  minInSync: number,
): number[] {
  const dropped = inSync.filter(isGone).slice(0, Math.max(0, inSync.length - minInSync));
  return inSync.filter((broker) => !dropped.includes(broker));
}

export function hasMovedTo(state: ShardState, target: readonly number[]): boolean {
  return state.replicas.join() === target.join();
}

function isSame(a: ShardState, b: ShardState | undefined): boolean {
  const text = ({ replicas, leader, epoch, inSync }: ShardState): string =>
    `${replicas}/${leader}/${epoch}/${inSync}`;
  return b !== undefined && text(a) === text(b);
}

/** Gives replicas to the shards that have never had a leader, once there are brokers enough. */
function place({ config, brokers, shards: existing }: ClusterState): Map<number, ShardState> {
  const shards = new Map(existing);
  const live = [...brokers].filter(([, { stopping }]) => !stopping).map(([id]) => id);
  if (live.length < config.replicas) return shards;
  const [replicaCounts, preferred, pairs] = [new Tally<number>(), new Tally<number>(), new Tally<string>()];
  const count = (replicas: readonly number[], from = 0): void => {
    for (const [index, broker] of replicas.entries()) {
      if (index < from) continue;
      replicaCounts.add(broker);
      if (index === 0) preferred.add(broker);
      else pairs.add(`${replicas[0]},${broker}`);
    }
  };
  for (const { replicas } of shards.values()) count(replicas);
  const fresh = Array.from({ length: config.shards }, (_, id) => id).filter((id) => !shards.get(id)?.epoch);
  // Leaders are placed first, so that the followers can then even out the load.
  for (const id of fresh.filter((each) => !shards.has(each))) {
    const replicas = [cheapest(live, (broker) => [preferred.of(broker), replicaCounts.of(broker)]) as number];
    count(replicas);
    shards.set(id, { ...NEW_SHARD, replicas });
  }
  for (const id of fresh) {
    const state = shards.get(id) as ShardState;
    const replicas = [...state.replicas];
    while (replicas.length < config.replicas) {
      const others = live.filter((broker) => !replicas.includes(broker));
      // Varying a leader's followers lets many brokers share its shards when it fails.
      replicas.push(
        cheapest(others, (broker) => [
          replicaCounts.of(broker),
          pairs.of(`${replicas[0]},${broker}`),
        ]) as number,
      );
    }
    count(replicas, state.replicas.length);
    shards.set(id, { ...state, replicas });
  }
  return shards;
}

function nextState(
  cluster: ClusterState,
  id: number,
  state: ShardState,
  led: Tally<number | null>,
): ShardState {
  const { config, brokers, reassignments, wantsPreferred } = cluster;
  if (state.epoch === 0 && state.replicas.length < config.replicas) return state;
  const isUnwritten = state.inSync.length === 0;
  const isAvailable = (broker: number): boolean => isPresent(cluster, id, broker);
  let { replicas, inSync } = state;
  const target = reassignments.get(id)?.replicas;
  if (target) {
    const hasArrived =
      isUnwritten || target.every((broker) => inSync.includes(broker) && isAvailable(broker));
    replicas = hasArrived ? [...target] : [...new Set([...replicas, ...target])];
    inSync = inSync.filter((broker) => replicas.includes(broker));
  }
  inSync = shrink(inSync, (broker) => !isAvailable(broker), config.minInSync);
  const eligible = replicas.filter((broker) =>
    isUnwritten ? brokers.get(broker)?.stopping === false : inSync.includes(broker) && isAvailable(broker),
  );
  const prefers = (wantsPreferred || state.epoch === 0) && eligible[0] === replicas[0];
  const stays = state.leader !== null && eligible.includes(state.leader);
  const leader =
    (prefers ? eligible[0] : stays ? state.leader : cheapest(eligible, (broker) => [led.of(broker), 0])) ??
    null;
  const { epoch, overruled } = state;
  return {
    replicas,
    inSync,
    leader,
    epoch: epoch + Number(leader !== state.leader),
    ...(overruled && { overruled }),
  };
}

/** The first with the lowest cost. The second figure breaks ties. */
function cheapest(
  brokers: readonly number[],
  costOf: (broker: number) => [number, number],
): number | undefined {
  let best: { broker: number; cost: [number, number] } | undefined;
  for (const broker of brokers) {
    const cost = costOf(broker);
    if (!best || (cost[0] - best.cost[0] || cost[1] - best.cost[1]) < 0) best = { broker, cost };
  }
  return best?.broker;
}
