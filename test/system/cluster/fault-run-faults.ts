/** The faults of a fault run. */
import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../../support/server.ts";
import { damageLog, hasSnapshot, rollBack, takeSnapshot } from "./fault-run-disks.ts";
import { isAtFullStrength, PORT, REPLACE_AFTER_MS, SESSION_MS, strayCopies } from "./fault-run-stage.ts";
import { RETENTION_MS } from "./load.ts";

const RETRY_MS = 100;

const all = (items, act) => Promise.all(items.map(act));
const peersOf = ({ cluster }, broker) =>
  cluster.brokers.filter((each) => each !== broker).map(({ host }) => host);
const holdsNothing = ({ shards }, { id }) => shards.every(({ replicas }) => !replicas.includes(id));

/** An operator's request, which may meet a ZooKeeper that is still getting over the last fault. */
function insist(request) {
  return until(() =>
    request().then(
      () => true,
      (error) => (error.status === 500 ? Promise.reject(error) : sleep(RETRY_MS)),
    ),
  );
}

/**
 * Waits until every shard has three copies that hold every write. A fault that destroys writes begins and ends with
 * this, since no cluster outlasts the loss of every copy. The probes pass only once the listed copies truly have the log.
 */
export async function untilWhole({ cluster, probe }) {
  const isWhole = (info) => isAtFullStrength(info) && strayCopies(cluster, info).length === 0;
  const epochs = ({ shards }) => shards.map(({ epoch, inSync }) => `${epoch} ${inSync}`).join();
  let last = null;
  const isStillWhole = async (before, { mq }) => {
    last = before;
    if (!isWhole(before)) return false;
    await probe();
    const after = await mq.cluster();
    return isWhole(after) && epochs(after) === epochs(before);
  };
  return cluster.until(isStillWhole).catch(({ cause }) => {
    const state = JSON.stringify({ ...last, strayCopies: last && strayCopies(cluster, last) });
    const lines = cluster.brokers.flatMap(
      ({ id, log }) =>
        log
          .match(/.*keelmq\.cluster.*/g)
          ?.slice(-30)
          .map((line) => `${line} <${id}>`) ?? [],
    );
    throw new Error(`The cluster is not whole: ${state}\n${lines.sort().join("\n")}`, { cause });
  });
}

/** A broker with a copy of a shard, once the cluster is whole. */
async function holder(stage, role = "any") {
  const { shards } = await untilWhole(stage);
  const { leader, replicas } = stage.pick(shards);
  return stage.cluster.broker(role === "leader" ? leader : stage.pick(replicas));
}

/** Leaves the broker with a snapshot that lacks acknowledged writes. An old one may be of other shards. */
async function snapshotted(stage, role) {
  const broker = await holder(stage, role);
  if (!hasSnapshot(broker) || stage.random(3) > 0) await takeSnapshot(broker);
  await sleep(stage.random(SESSION_MS / 2));
  await untilWhole(stage);
  return broker;
}

/** It starts at once, so a leader is back before its session has ended. */
function rolledBack(role) {
  return async (stage) => {
    const broker = await snapshotted(stage, role);
    await broker.kill();
    rollBack(broker);
    await broker.start();
    await untilWhole(stage);
  };
}

function startUnevenly({ cluster, random }, first) {
  return all(cluster.brokers, async (broker) => {
    if (broker !== first) await sleep(SESSION_MS + random(SESSION_MS));
    await broker.start();
  });
}

/** Every broker goes, for so long that its segments expire. They come back one by one, with `first` well ahead. */
function unevenRestart(signal) {
  return async (stage, first) => {
    await all(stage.cluster.brokers, (broker) => broker.stop(signal));
    await sleep(RETENTION_MS);
    await startUnevenly(stage, first);
  };
}

function lossOfZooKeeper(mode) {
  return async ({ ensemble }) => {
    const { server } = await ensemble.find(mode);
    await server.kill();
    return () => server.resume();
  };
}

/** Each strikes. One that lasts for a time of the run's choosing gives the function that ends it. */
export const FAULTS = {
  async kill(_, broker) {
    await broker.kill();
    return () => broker.start();
  },
  async stop(_, broker) {
    await broker.stop();
    return () => broker.start();
  },
  async pause(_, broker) {
    broker.signal("SIGSTOP");
    return () => broker.signal("SIGCONT");
  },
  async "pause and kill of another"({ cluster, pick }, broker) {
    const other = pick(cluster.brokers.filter((each) => each !== broker));
    broker.signal("SIGSTOP");
    await sleep(SESSION_MS * 1.5);
    await other.kill();
    broker.signal("SIGCONT");
    return () => other.start();
  },
  async "kill of all"({ cluster: { brokers } }) {
    await all(brokers, (broker) => broker.kill());
    return () => all(brokers, (broker) => broker.start());
  },
  "stop of all, and an uneven start": unevenRestart("SIGTERM"),
  "kill of all, and an uneven start": unevenRestart("SIGKILL"),
  async election(_, broker) {
    await broker.mq.electPreferred().catch(() => {});
    return () => {};
  },

  /** The followers go before the leader does, so it dies with writes that only it has. */
  async "partition and kill"(stage, broker) {
    const heal = stage.network.partition([broker.host], peersOf(stage, broker));
    await sleep(SESSION_MS / 2);
    await broker.kill();
    heal();
    return () => broker.start();
  },
  "partition from brokers": (stage, broker) => stage.network.partition([broker.host], peersOf(stage, broker)),
  /** A request that is on its way may still arrive, and its answer not. */
  "one-way loss between brokers"(stage, broker) {
    const sides = [[broker.host], peersOf(stage, broker)];
    return stage.network.drop(...(stage.random(2) === 0 ? sides : sides.reverse()));
  },
  /** It can lead and not follow, or follow and not lead. */
  "one-way calls between brokers"(stage, broker) {
    const sides = [[broker.host], peersOf(stage, broker)];
    return stage.network.drop(...(stage.random(2) === 0 ? sides : sides.reverse()), PORT);
  },
  "partition from ZooKeeper": ({ network, ensemble }, broker) =>
    network.partition([broker.host], ensemble.hosts),
  "one-way loss with ZooKeeper"({ network, ensemble, random }, broker) {
    const sides = [[broker.host], ensemble.hosts];
    return network.drop(...(random(2) === 0 ? sides : sides.reverse()));
  },
  /** Its brokers keep one ZooKeeper server, which is then in the minority. It is the leader. */
  async "partition of a zone"({ network, ensemble, cluster: { brokers } }, { settings: { zone } }) {
    const inside = brokers.filter(({ settings }) => settings.zone === zone).map(({ host }) => host);
    inside.push((await ensemble.find("leader")).host);
    const everyHost = [...brokers.map(({ host }) => host), ...ensemble.hosts];
    return network.partition(
      inside,
      everyHost.filter((host) => !inside.includes(host)),
    );
  },

  "loss of a ZooKeeper follower": lossOfZooKeeper("follower"),
  "loss of ZooKeeper's leader": lossOfZooKeeper("leader"),
  async "restart of ZooKeeper"({ ensemble: { servers } }) {
    await all(servers, (server) => server.kill());
    await all(servers, (server) => server.resume());
  },

  async "wiped disk"(stage) {
    const broker = await holder(stage);
    await broker.kill();
    broker.wipe();
    await broker.start();
    await untilWhole(stage);
  },
  /** The empty machine comes only once the others have made every copy again. */
  async "lost machine"(stage) {
    const broker = await holder(stage);
    const plugIn = stage.network.unplug(broker.host);
    await broker.kill();
    broker.wipe();
    await stage.cluster.until((info) => holdsNothing(info, broker) && isAtFullStrength(info));
    plugIn();
    await broker.start();
  },
  async drain(stage) {
    const broker = await holder(stage);
    await insist(() => broker.mq.drain(broker.id));
    await stage.cluster.until((info) => holdsNothing(info, broker) && isAtFullStrength(info));
    await insist(() => broker.mq.drain(broker.id, { cancel: true }));
  },
  /** A broker is killed while the copies are on their way. */
  async "cancelled drain"(stage, other) {
    const broker = await holder(stage);
    await insist(() => broker.mq.drain(broker.id));
    await sleep(stage.random(SESSION_MS / 5));
    await insist(() => broker.mq.drain(broker.id, { cancel: true }));
    await other.kill();
    return () => other.start();
  },
  "rolled-back disk": rolledBack("any"),
  "rolled-back disk of a leader": rolledBack("leader"),
  /** Nothing is promised once the fuller copies count as lost, so they are given longer than they take to start. */
  async "rolled-back disk that starts first"(stage) {
    const { brokers } = stage.cluster;
    await insist(() => brokers[0].mq.configure({ replaceAfter: "1m" }));
    const first = await snapshotted(stage, stage.pick(["any", "leader"]));
    await all(brokers, (broker) => broker.kill());
    rollBack(first);
    await startUnevenly(stage, first);
    await insist(() => first.mq.configure({ replaceAfter: REPLACE_AFTER_MS }));
    await untilWhole(stage);
  },
  /** One copy of each shard. A segment may expire before its damage is found, so this goes on until one is mended. */
  async "damaged log"(stage) {
    const { cluster, pick, random, tally } = stage;
    const outcomeOf = ({ stateOf }) =>
      until(() => {
        const state = stateOf();
        return state === "damaged" ? sleep(RETRY_MS) : state;
      });
    for (const before = tally.mends; tally.mends === before; ) {
      const { shards } = await untilWhole(stage);
      const spots = shards.map(({ id, replicas }) => damageLog(cluster.broker(pick(replicas)), id, random));
      stage.damagedFiles.push(...spots.map(({ path }) => path));
      tally.mends += (await all(spots, outcomeOf)).filter((state) => state === "mended").length;
    }
  },
};
