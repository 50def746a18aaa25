/** Clients work on a real cluster while faults strike it. The seed chooses the faults, and not their timing. */
import { setTimeout as sleep } from "node:timers/promises";
import { runCommand, until } from "../support/server.ts";
import { History } from "./history.ts";
import { differenceIn, readAll, startCluster } from "./support.ts";

const SESSION_MS = 1000;
const TOPICS = ["a", "b", "c"];

function randomFrom(seed) {
  let state = Math.imul(seed + 1, 0x9e3779b1);
  return (count) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * count);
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

function startLoad(cluster, topic, random, isRunning) {
  const history = new History();
  const patient = cluster.connect({ timeout: "3s", retryFor: "20s" });
  const hasty = cluster.connect({ timeout: "3s", retryFor: 0 });
  let count = 0;
  const send = async (mq) => {
    const bodies = Array.from({ length: 1 + random(4) }, () => `${topic}${count++}`);
    const delay = random(8) === 0 ? 300 : undefined;
    for (const body of bodies) history.sends.set(body, undefined);
    history.batches.push(bodies);
    await mq
      .sendBatch(
        topic,
        bodies.map((body) => ({ body: body.padEnd(random(3000)), delay })),
      )
      .then(
        (results) => bodies.map((body, index) => history.sends.set(body, results[index])),
        (error) => error.code === "outcome_unknown" || bodies.map((body) => history.refused.add(body)),
      );
  };
  // Each broker is asked, so that one which wrongly believes that it leads is heard.
  const readers = cluster.brokers
    .map(({ url }) => cluster.connect({ timeout: "3s" }, url))
    .map((mq) => {
      let offset = 0;
      return async () => {
        const page = await mq.read(topic, { offset, limit: 1000, wait: 200 });
        for (const message of page.messages) history.noteRead(message);
        offset = page.nextOffset;
      };
    });
  const work = async () => {
    const { messages } = await hasty.receive(topic, "g", { max: 100, wait: 200, lease: "2s" });
    const bodyOf = (message) => message.text().trimEnd();
    history.returned.push(...messages.map(bodyOf).filter((body) => history.settled.has(body)));
    const { failed } = await hasty.settle(topic, "g", { ack: messages.map(({ receipt }) => receipt) });
    for (const message of messages)
      if (!failed.some(({ receipt }) => receipt === message.receipt)) history.settled.add(bodyOf(message));
  };
  const loops = [() => send(patient), () => send(hasty), work, ...readers].map(async (step) => {
    while (isRunning())
      await step()
        .catch(() => {})
        .then(() => sleep(25));
  });
  return { history, ended: Promise.all(loops) };
}

/** With `kinds` given, they strike in that order, and always the leader of the first shard. */
export async function faultRun(
  zookeeper,
  { seed, faults, kinds = undefined, commandOf = undefined, trace = (_) => {} },
) {
  const settings = { shards: TOPICS.length, links: true, sessionTimeout: SESSION_MS, segmentSize: "256KiB" };
  await using cluster = await startCluster(zookeeper, { ...settings, commandOf });
  const random = randomFrom(seed);
  const mq = cluster.connect();
  for (const topic of TOPICS) await mq.putGroup(topic, "g", { maxAttempts: 1000 });
  let isRunning = true;
  const loads = TOPICS.map((topic, index) =>
    startLoad(cluster, topic, randomFrom(seed + index), () => isRunning),
  );
  const tally = { faults: {}, acknowledged: 0, inDoubt: 0, refused: 0, read: 0, leaderChanges: 0 };
  const acknowledged = ({ history }) => [...history.sends.values()].filter(Boolean).length;
  try {
    const deck = [];
    for (let struck = 0; struck < faults; struck++) {
      // Half of the faults strike before the cluster has got over the one before.
      if (struck === 0 || kinds || random(2) === 0) {
        const counts = loads.map(acknowledged);
        await cluster.until(() => loads.every((load, index) => acknowledged(load) > counts[index]));
      }
      if (deck.length === 0) deck.push(...(kinds ?? Object.keys(FAULTS)));
      const [kind] = deck.splice(kinds ? 0 : random(deck.length), 1);
      const id = kinds
        ? (await cluster.until(({ shards }) => shards[0].leader)).shards[0].leader
        : 1 + random(3);
      trace(`${new Date().toISOString()} ${kind}, broker ${id}`);
      const end = await FAULTS[kind](cluster, cluster.broker(id));
      await sleep(kinds ? SESSION_MS * 2 : random(SESSION_MS * 2.5));
      await end();
      tally.faults[kind] = (tally.faults[kind] ?? 0) + 1;
    }
  } finally {
    isRunning = false;
    await Promise.all(loads.map(({ ended }) => ended));
  }

  await cluster.settled();
  await until(async () => (await mq.status()).held.delayed === 0);
  const violations = [];
  for (const [index, load] of loads.entries()) {
    const { history } = load;
    violations.push(...history.violations(await readAll(mq, TOPICS[index])));
    tally.acknowledged += acknowledged(load);
    tally.refused += history.refused.size;
    tally.inDoubt += history.sends.size - history.refused.size - acknowledged(load);
    tally.read += history.reads.size;
  }
  const { shards } = await cluster.settled();
  tally.leaderChanges = shards.reduce((sum, { epoch }) => sum + epoch - 1, 0);
  // Leases that run out may still add to the log.
  const differences = () => shards.flatMap(({ id }) => differenceIn(cluster.brokers, id) ?? []);
  await until(() => differences().length === 0).catch(() => violations.push(...differences()));
  for (const broker of cluster.brokers) {
    if ((await broker.stop())?.code !== 0) violations.push(`broker ${broker.id} did not stop cleanly`);
  }
  const verifying = cluster.brokers.flatMap((broker) => shards.map(({ id }) => broker.shardDir(id)));
  for (const dir of verifying) {
    const { code, stdout, stderr } = await runCommand(["verify", "--dir", dir]);
    if (code !== 0) violations.push(`verify failed: ${stdout}${stderr}`);
  }
  return { violations, tally, logs: cluster.logs };
}
