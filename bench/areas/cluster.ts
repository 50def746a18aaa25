/** What a cluster costs its senders: in a fail-over, and for its copies. */
import { deepStrictEqual, ok } from "node:assert";
import { Buffer } from "node:buffer";
import { setTimeout as sleep } from "node:timers/promises";
import { run } from "../../scripts/project.ts";
import type { Keelmq } from "../../src/client/index.ts";
import { KIB } from "../../src/runtime/units.ts";
import { bodiesOf } from "../bodies.ts";
import { type Cluster, startCluster, untilInSync } from "../cluster.ts";
import { Driver } from "../driver.ts";
import { recyclePages } from "../recycle-pages.ts";
import type { Contender, Entrant, Row } from "../row.ts";
import { serveKeelmq } from "../servers.ts";
import { shared } from "../shared.ts";
import { batchSends, keelmqDriver, roundMs } from "../workloads.ts";

const SENDERS = 16;
const bodyAt = bodiesOf(KIB);

const openCluster = shared((dir, _, stack) => startCluster(dir, stack));

function numbered(n: number): Buffer {
  const body = Buffer.from(bodyAt(n));
  body.writeUInt32BE(n);
  return body;
}

/** Each of the first `count` numbers must be there once, and nothing else. */
async function readBack(mq: Keelmq, topic: string, count: number): Promise<void> {
  const seen = new Uint8Array(count);
  for (let offset = 0; offset < count; ) {
    const { messages, nextOffset, maxOffset } = await mq.read(topic, { offset, limit: 1000 });
    deepStrictEqual(maxOffset, count, "The topic does not hold as many messages as were acknowledged");
    for (const { body } of messages) {
      const n = new DataView(body.buffer, body.byteOffset).getUint32(0);
      ok(seen[n] === 0 && numbered(n).equals(body), `Message ${n} is wrong or repeated`);
      seen[n] = 1;
    }
    offset = nextOffset;
  }
}

/** The longest time without an acknowledgement, in seconds, while the topic's leader is stopped under load. */
async function longestGap(cluster: Cluster, topic: string, signal: NodeJS.Signals, ms: number) {
  const { mq } = cluster;
  await mq.putTopic(topic, { queues: 1 });
  const shard = Number.parseInt((await mq.send(topic, numbered(0))).id.slice(0, 4), 16);
  const { shards, brokers } = await mq.cluster();
  const leader = brokers.find(({ id }) => id === shards[shard]?.leader)?.url as string;
  let [sent, longestMs, lastMs, endMs] = [1, 0, performance.now(), Number.POSITIVE_INFINITY];
  let hasEnded = false;
  const send = async (): Promise<void> => {
    while (performance.now() < endMs) {
      const needsSuccessor = hasEnded;
      await mq.send(topic, numbered(sent++));
      const nowMs = performance.now();
      [longestMs, lastMs] = [Math.max(longestMs, nowMs - lastMs), nowMs];
      if (needsSuccessor) endMs = Math.min(endMs, nowMs + ms / 2);
    }
  };
  const stopLeader = async (): Promise<void> => {
    // ZooKeeper ends sessions only at its ticks, so each round meets them at another moment.
    await sleep(ms * (1 + Math.random()));
    await cluster.stop(leader, signal);
    hasEnded = true;
  };
  await Promise.all([stopLeader(), ...Array.from({ length: SENDERS }, send)]);
  await readBack(mq, topic, sent);
  await cluster.start(leader);
  await untilInSync(mq);
  return longestMs / 1000;
}

function failOver(name: string, signal: NodeJS.Signals, seconds: number): Row {
  const start = async (dir: string, quick: boolean): Promise<Entrant> => {
    const cluster = await openCluster(dir, quick);
    let rounds = 0;
    return {
      round: () => longestGap(cluster, `${name}-${rounds++}`, signal, roundMs(quick)),
      async [Symbol.asyncDispose](): Promise<void> {},
    };
  };
  return {
    name: `cluster/gap-after-${name}`,
    unit: "s",
    better: "lower",
    contenders: [{ name: "keelmq", role: "subject", start }],
    targets: [{ contender: "keelmq", figure: seconds }],
  };
}

function batches(name: string, isAlone: boolean): Contender {
  return {
    name,
    role: isAlone ? "peer" : "subject",
    async start(dir, quick) {
      await using parts = new AsyncDisposableStack();
      const urls = isAlone ? [parts.use(await serveKeelmq(dir)).url] : (await openCluster(dir, quick)).urls;
      const driver = parts.use(await Driver.start(keelmqDriver(urls.join())));
      const round = async (): Promise<number> => {
        if (!quick) recyclePages(dir);
        const rate = await batchSends(KIB)(driver, roundMs(quick));
        run(["sync"]);
        return rate;
      };
      if (!quick) await round();
      const owned = parts.move();
      return { round, [Symbol.asyncDispose]: () => owned.disposeAsync() };
    },
  };
}

export const CLUSTER_ROWS: readonly Row[] = [
  failOver("kill", "SIGKILL", 8),
  failOver("sigterm", "SIGTERM", 1),
  {
    name: "cluster/batch/1KiB",
    unit: "msg/s",
    better: "higher",
    contenders: [batches("keelmq, alone", true), batches("keelmq, three copies", false)],
    targets: [{ contender: "keelmq, three copies", times: 0.25 }],
  },
];
