/** Clients work on a real cluster while faults strike it. The seed chooses the faults, and not their timing. */
import { setTimeout as sleep } from "node:timers/promises";
import { runCommand, until } from "../../support/server.ts";
import { Lifetimes } from "./lifetimes.ts";
import { LimitedLoad } from "./limited-load.ts";
import { Load, RETENTION_MS } from "./load.ts";
import { differenceIn, startCluster } from "./support.ts";

const SESSION_MS = 1000;
const TOPICS = ["a", "b", "c"];
const SEGMENT_BYTES = 256 * 1024;
const SETTINGS = {
  shards: TOPICS.length,
  links: true,
  sessionTimeout: SESSION_MS,
  segmentSize: SEGMENT_BYTES,
  retention: RETENTION_MS,
  keepUnconsumed: true,
  transactionTimeout: "1d",
  deleteWhen: "any",
  cleanDelay: 200,
  cleanInterval: 200,
  cleanPause: 0,
};

function randomFrom(seed) {
  let state = Math.imul(seed + 1, 0x9e3779b1);
  return (count) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * count);
  };
}

/** Every broker goes, for so long that its segments expire. They come back one by one, with `first` well ahead. */
function unevenRestart(signal) {
  return async ({ brokers }, first, random) => {
    await Promise.all(brokers.map((broker) => broker.stop(signal)));
    await sleep(RETENTION_MS);
    const delayOf = (broker) => (broker === first ? 0 : SESSION_MS + random(2 * SESSION_MS));
    return () => Promise.all(brokers.map((broker) => sleep(delayOf(broker)).then(() => broker.start())));
  };
}

/** Each strikes, and gives the function that ends it. */
export const FAULTS = {
  async kill(_, broker) {
    await broker.kill();
    return () => broker.start();
  },
  async pause(_, broker) {
    broker.signal("SIGSTOP");
    return () => broker.signal("SIGCONT");
  },
  /** The followers go before the leader does, so it dies with writes that only it has. */
  async "partition and kill"(_, broker) {
    broker.inbound.cut();
    await sleep(SESSION_MS / 2);
    await broker.kill();
    broker.inbound.heal();
    return () => broker.start();
  },
  async "partition from brokers"({ brokers }, broker) {
    for (const each of brokers) each.inbound.cut(each === broker ? undefined : [broker.id]);
    return () => brokers.map(({ inbound }) => inbound.heal());
  },
  async "partition from ZooKeeper"(_, broker) {
    broker.toZooKeeper.cut();
    return () => broker.toZooKeeper.heal();
  },
  async "restart of ZooKeeper"({ zookeeper }) {
    await zookeeper.kill();
    return () => zookeeper.resume();
  },
  /** Not while another copy is still being made again: no broker can outlast the loss of every copy. */
  async "wiped disk"(cluster, broker) {
    await cluster.until(({ shards }) => shards.every(({ inSync }) => inSync.length === 3));
    await broker.kill();
    broker.wipe();
    return async () => {
      await broker.start();
      await cluster.until(({ shards }) => shards.every(({ inSync }) => inSync.length === 3), broker);
    };
  },
  async stop(_, broker) {
    await broker.stop();
    return () => broker.start();
  },
  async "kill of all"({ brokers }) {
    await Promise.all(brokers.map((broker) => broker.kill()));
    return () => Promise.all(brokers.map((broker) => broker.start()));
  },
  "stop of all, and an uneven start": unevenRestart("SIGTERM"),
  "kill of all, and an uneven start": unevenRestart("SIGKILL"),
  async "pause and kill of another"({ brokers }, broker) {
    const other = brokers[broker.id % brokers.length];
    broker.signal("SIGSTOP");
    await sleep(SESSION_MS * 1.5);
    await other.kill();
    broker.signal("SIGCONT");
    return () => other.start();
  },
  async election(_, broker) {
    await broker.mq.electPreferred().catch(() => {});
    return () => {};
  },
};

/** The fewest segments that any copy of any shard has deleted. */
function leastDeleted({ brokers }) {
  const starts = brokers.flatMap((broker) => TOPICS.map((_, shard) => broker.segments(shard)[0].base));
  return Math.min(...starts) / SEGMENT_BYTES;
}

/** With `kinds` given, they strike in that order, and always the leader of the first shard. */
export async function faultRun(
  zookeeper,
  { seed, faults, kinds = undefined, trace = (_) => {}, ...settings },
) {
  await using cluster = await startCluster(zookeeper, { ...SETTINGS, ...settings });
  const random = randomFrom(seed);
  const mq = cluster.connect();
  const loads = TOPICS.map((topic, index) => new Load(cluster, topic, randomFrom(seed + index)));
  const lifetimes = new Lifetimes(cluster, randomFrom(seed + TOPICS.length));
  const limited = new LimitedLoad(cluster, randomFrom(seed + TOPICS.length + 1));
  const struckBy = {};
  try {
    for (const load of loads) await load.start();
    await limited.start();
    lifetimes.start();
    const deck = [];
    for (let struck = 0; struck < faults; struck++) {
      // Half of the faults strike before the cluster has got over the one before.
      if (struck === 0 || kinds || random(2) === 0) {
        const counts = loads.map((load) => load.acknowledged);
        await cluster.until(() => loads.every((load, index) => load.acknowledged > counts[index]));
      }
      if (deck.length === 0) deck.push(...(kinds ?? Object.keys(FAULTS)));
      const [kind] = deck.splice(kinds ? 0 : random(deck.length), 1);
      const id = kinds
        ? (await cluster.until(({ shards }) => shards[0].leader)).shards[0].leader
        : 1 + random(3);
      trace(`${new Date().toISOString()} ${kind}, broker ${id}`);
      const end = await FAULTS[kind](cluster, cluster.broker(id), random);
      await sleep(kinds ? SESSION_MS * 2 : random(SESSION_MS * 2.5));
      await end();
      struckBy[kind] = (struckBy[kind] ?? 0) + 1;
    }
  } finally {
    await Promise.all([...loads, lifetimes, limited].map((load) => load.stop()));
  }

  await cluster.settled();
  const deletedSegments = leastDeleted(cluster);
  const total = (count) => loads.reduce((sum, { history }) => sum + count(history), 0);
  const violations = deletedSegments > 0 || kinds ? [] : ["a copy never deleted a segment"];
  const farTimers = total(({ farTimers }) => farTimers.size);
  const delayed = async () => (await mq.status()).held.delayed;
  await until(async () => (await delayed()) <= farTimers).catch(() => violations.push("timers never fired"));
  violations.push(...(await Promise.all(loads.map((load) => load.violations()))).flat());
  violations.push(...(await lifetimes.violations()), ...(await limited.violations()));
  // The logs must now hold still.
  await mq.configure({ retention: "1d" });
  const { shards } = await cluster.settled();
  const answered = total(({ sends }) => [...sends.values()].filter(Boolean).length);
  const tally = {
    faults: struckBy,
    acknowledged: answered,
    inDoubt: total(({ sends, refused }) => sends.size - refused.size) - answered,
    refused: total(({ refused }) => refused.size),
    read: total(({ reads }) => reads.size),
    timers: total(({ notBefore, sends }) => [...notBefore.keys()].filter((body) => sends.get(body)).length),
    transactions: total(
      ({ transactions, sends }) => [...transactions.keys()].filter((body) => sends.get(body)).length,
    ),
    deadLetters: total(({ givenUp }) => givenUp.size),
    ...lifetimes.tally,
    ...limited.tally,
    deletedSegments,
    archiveFiles: (await mq.status()).archive.files,
    leaderChanges: shards.reduce((sum, { epoch }) => sum + epoch - 1, 0),
  };
  const differences = () => shards.flatMap(({ id }) => differenceIn(cluster.brokers, id) ?? []);
  await until(() => differences().length === 0).catch(() => violations.push(...differences()));
  for (const broker of cluster.brokers) {
    if ((await broker.stop())?.code !== 0) violations.push(`broker ${broker.id} did not stop cleanly`);
  }
  const verifying = cluster.brokers.flatMap((broker) => shards.map(({ id }) => broker.shardDir(id)));
  for (const dir of verifying) {
    const { code, stdout, stderr } = await runCommand(["verify", "--dir", dir]);
    if (code !== 0) violations.push(`verify failed: ${stdout}${stderr}`);
    else violations.push(...(await lifetimes.erasedIn(dir)));
  }
  return { violations, tally, logs: cluster.logs };
}
