/** An operator's requests. Each is checked here and left in ZooKeeper, for the controller or a leader to carry out. */
import { checkInteger, checkOptions, checkToggle, invalid } from "../api/arguments.ts";
import type { ClusterAdmin, DrainOptions } from "../api/cluster-types.ts";
import { noSuchShard } from "../broker/capabilities.ts";
import { BrokerError } from "../runtime/errors.ts";
import { takersOf } from "./costs.ts";
import type { Membership } from "./membership.ts";
import { MOST_REPLICAS } from "./settings.ts";
import { changedConfig } from "./shared-settings.ts";
import { type Deletion, NODES, type Read, type ShardState } from "./zookeeper/nodes.ts";
import { changeInSync } from "./zookeeper/shard-changes.ts";

const DELETION_TIMEOUT_MS = 10_000;
const DRAIN_OPTIONS: ReadonlySet<string> = new Set(["cancel"]);

export async function reassign(
  membership: Membership,
  shard: number,
  replicas: readonly number[],
): Promise<void> {
  const path = NODES.reassignments.at(checkInteger("shard", shard, 0));
  await onFreshView(membership, () => {
    const { view, session } = membership;
    const current = stateOf(membership, shard).replicas;
    const { minInSync } = view.config;
    if (!Array.isArray(replicas) || new Set(replicas).size !== replicas.length)
      throw invalid("The replicas are not a list of different broker ids", "name each broker once");
    if (replicas.length < minInSync || replicas.length > MOST_REPLICAS)
      throw invalid(
        `A shard cannot have ${replicas.length} replicas`,
        `name from ${minInSync} to ${MOST_REPLICAS} brokers`,
      );
    const absent = replicas.find((broker) => !view.brokers.has(broker) && !current.includes(broker));
    if (absent !== undefined)
      throw invalid(`Broker ${absent} is not running`, `choose among [${[...view.brokers.keys()]}]`);
    const draining = replicas.find((broker) => view.known.get(broker)?.draining);
    if (draining !== undefined)
      throw invalid(`Broker ${draining} is to be drained`, "choose another, or first cancel its drain");
    const pinnedUpTo = Math.max(...view.known.keys());
    const data = NODES.reassignments.encode({ replicas: [...replicas], pinnedUpTo });
    return session.commit(view.reassignments.has(shard) ? { set: path, data } : { create: path, data });
  });
}

export async function drain(
  membership: Membership,
  broker: number,
  options: DrainOptions = {},
): Promise<void> {
  checkOptions(options, DRAIN_OPTIONS);
  checkInteger("broker", broker, 0);
  const draining = !checkToggle("cancel", options.cancel ?? false);
  await onFreshView(membership, () => {
    const { view, session } = membership;
    const known = view.known.get(broker);
    if (!known) throw invalid(`There is no broker ${broker}`, "give an id that `keelmq cluster` shows");
    const left = takersOf(view).filter((each) => each !== broker).length;
    for (const [shard, state] of draining ? view.shards : []) {
      const { replicas } = view.reassignments.get(shard) ?? state;
      if (replicas.includes(broker) && replicas.length > left)
        throw invalid(
          `Shard ${shard} has ${replicas.length} copies, and the other brokers can take only ${left}`,
          "start another broker first, or reassign the shard to fewer",
        );
    }
    const data = NODES.known.encode({ ...known, draining: draining || undefined });
    return session.commit({ set: NODES.known.at(broker), data, revision: known.revision });
  });
}

export async function electPreferred({ session }: Membership): Promise<void> {
  // If the node is there, the same has been asked already.
  await session.commit({ create: NODES.preferredElection.path, data: NODES.preferredElection.encode({}) });
}

export function configure(
  membership: Membership,
  changes: Parameters<ClusterAdmin["configure"]>[0],
): Promise<void> {
  const { config, configChanges } = NODES;
  return onFreshView(membership, () => {
    const { view, session, self } = membership;
    const next = changedConfig(view.config, changes, view.shards.values());
    const text = `The settings were changed through broker ${self}: ${JSON.stringify(changes)}`;
    return session.commit(
      { set: config.path, data: config.encode(next), revision: view.config.revision },
      {
        create: configChanges.at("config_change_"),
        data: configChanges.encode({ text }),
        mode: "sequential",
      },
    );
  });
}

export function forceLeader(membership: Membership, shard: number, broker: number): Promise<void> {
  return onFreshView(membership, () => {
    const state = stateOf(membership, shard);
    if (state.leader !== null && state.leader !== broker)
      throw invalid(
        `Shard ${shard} is led by broker ${state.leader}`,
        "use reassign to move it; to give up writes instead, first stop every other broker that has a copy",
      );
    const { brokers, known } = membership.view;
    const sound = [...brokers.keys()].filter((each) => brokers.get(each)?.sound.includes(shard));
    if (!sound.includes(broker))
      throw invalid(
        `Broker ${broker} is not running with a sound copy of shard ${shard}`,
        `choose among [${sound}]`,
      );
    const reason = `an operator chose broker ${broker}, and gave up the writes that it lacks`;
    const replicas = [...new Set([...state.replicas, broker])];
    // Also those that are away: one that came back with the writes that were given up would offer them again.
    const overruled = [...known.keys()].filter((each) => each !== broker);
    return changeInSync(membership.session, shard, state, { replicas, inSync: [broker], overruled }, reason);
  });
}

/** Resolves once the shard's leader has deleted the topic. */
export async function deleteTopic(membership: Membership, deletion: Deletion): Promise<void> {
  const { session, changed } = membership;
  await session.commit({
    create: NODES.deletions.at("delete_"),
    data: NODES.deletions.encode(deletion),
    mode: "sequential",
  });
  const viewBefore = membership.view;
  await membership.refresh();
  const isDone = (): boolean =>
    membership.view !== viewBefore &&
    ![...membership.view.deletions.values()].some(({ topic }) => topic === deletion.topic);
  if (await changed.until(isDone, DELETION_TIMEOUT_MS)) return;
  throw new BrokerError("outcome_unknown", {
    problem: `The deletion of ${deletion.topic} is recorded, but shard ${deletion.shard} has yet to carry it out`,
    remedy: "it will once it takes writes again",
  });
}

/** Runs `write` on a fresh view until it succeeds. It gives false if ZooKeeper has changed since that view. */
async function onFreshView(membership: Membership, write: () => Promise<boolean>): Promise<void> {
  do await membership.refresh();
  while (!(await write()));
  await membership.refresh();
}

function stateOf({ view }: Membership, shard: number): Read<ShardState> {
  const state = view.shards.get(shard);
  if (state) return state;
  throw noSuchShard(shard, view.shards.size);
}
