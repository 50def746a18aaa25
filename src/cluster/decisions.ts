/** What the controller decides, as pure functions of the cluster's state. */

import { FIRST_FORMAT } from "../store/format/version.ts";
import type { ClusterState } from "./cluster-state.ts";
import { cheapest, inZoneOf, Tally, takersOf } from "./costs.ts";
import type { ShardState } from "./zookeeper/nodes.ts";
import type { View } from "./zookeeper/view.ts";

const NEW_SHARD: ShardState = { replicas: [], leader: null, epoch: 0, inSync: [] };

/** How many shards are handed back to their first replicas at once, unless an operator has asked. */
const RETURNS_AT_ONCE = 4;

/**
 * The new state of each shard that must change. Deciding again on the result changes nothing.
 * `isFirstSteady` says whether a shard's first replica has been in sync for long enough to lead again.
 */
export function decide(
  cluster: ClusterState,
  isFirstSteady: (shard: number) => boolean = () => false,
): Map<number, ShardState> {
  const shards = place(cluster);
  const led = new Tally<number | null>();
  for (const { leader } of shards.values()) led.add(leader);
  let handOvers = [...shards.values()].filter(({ successor }) => successor !== undefined).length;
  const mayReturn = !isBeingUpgraded(cluster);
  const changes = new Map<number, ShardState>();
  for (const [id, placed] of shards) {
    const wantsFirst =
      cluster.wantsPreferred || (mayReturn && handOvers < RETURNS_AT_ONCE && isFirstSteady(id));
    const next = nextState(cluster, id, placed, led, wantsFirst);
    led.add(placed.leader, -1);
    led.add(next.leader);
    if (placed.successor === undefined && next.successor !== undefined) handOvers++;
    if (!isSame(next, cluster.shards.get(id))) changes.set(id, next);
  }
  return changes;
}

/** Release 0.1 registers no format. It cannot hand a shard over, and answers no question about its copies or its load. */
export function isOfFirstRelease({ brokers }: Pick<ClusterState, "brokers">, broker: number): boolean {
  return brokers.get(broker)?.format === undefined;
}

/** Nothing that can wait is done then, since a change of leader could leave writes in doubt. */
export function isBeingUpgraded(cluster: Pick<ClusterState, "brokers">): boolean {
  return [...cluster.brokers.keys()].some((broker) => isOfFirstRelease(cluster, broker));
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
  const text = ({ replicas, leader, epoch, inSync, successor, pinnedUpTo }: ShardState): string =>
    `${replicas}/${leader}/${epoch}/${inSync}/${successor}/${pinnedUpTo}`;
  return b !== undefined && text(a) === text(b);
}

/** Gives replicas to the shards that have never had a leader, once there are brokers enough. */
function place(cluster: ClusterState): Map<number, ShardState> {
  const { config } = cluster;
  const shards = new Map(cluster.shards);
  const live = takersOf(cluster);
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
          inZoneOf(cluster, broker, replicas),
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
  wantsFirst: boolean,
): ShardState {
  const { config, brokers, reassignments } = cluster;
  if (state.epoch === 0 && state.replicas.length < config.replicas) return state;
  const isUnwritten = state.inSync.length === 0;
  const isAvailable = (broker: number): boolean => isPresent(cluster, id, broker);
  const isWorking = (broker: number): boolean => state.inSync.includes(broker) && isAvailable(broker);
  const canHandOver =
    state.leader !== null && isWorking(state.leader) && !isOfFirstRelease(cluster, state.leader);
  const move = reassignments.get(id);
  const target = move?.replicas ?? state.replicas;
  const hasArrived = isUnwritten || target.every(isWorking);
  // A leader that is to lose its copy hands the shard over first.
  const isLeaving = hasArrived && canHandOver && !target.includes(state.leader as number);
  const replicas = hasArrived && !isLeaving ? [...target] : [...new Set([...state.replicas, ...target])];
  const inSync = shrink(
    state.inSync.filter((broker) => replicas.includes(broker)),
    (broker) => !isAvailable(broker),
    config.minInSync,
  );
  const eligible = replicas.filter((broker) =>
    isUnwritten ? brokers.get(broker)?.stopping === false : isWorking(broker),
  );
  const ifEligible = (broker: number | null | undefined): number | undefined =>
    eligible.includes(broker as number) ? (broker as number) : undefined;
  const stays = ifEligible(state.leader);
  const wanted =
    ifEligible(isLeaving || wantsFirst || state.epoch === 0 ? target[0] : undefined) ??
    ifEligible(canHandOver ? state.successor : undefined) ??
    stays;
  const leader = (canHandOver ? stays : wanted) ?? cheapest(eligible, (broker) => [led.of(broker)]) ?? null;
  const { epoch, overruled } = state;
  const pinnedUpTo = move?.pinnedUpTo ?? state.pinnedUpTo;
  return {
    replicas,
    inSync,
    leader,
    epoch: epoch + Number(leader !== state.leader),
    ...(overruled && { overruled }),
    ...(wanted !== undefined && wanted !== leader && { successor: wanted }),
    ...(pinnedUpTo !== undefined && { pinnedUpTo }),
  };
}
