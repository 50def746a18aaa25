/** How soon a broker is back in sync, and what a rebuild costs the senders. Each log is filled once. */
import { ok } from "node:assert";
import { rmSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { run } from "../../scripts/project.ts";
import { GIB, KIB, MIB } from "../../src/runtime/units.ts";
import { until, untilInSync } from "../cluster.ts";
import { type FilledCluster, fillCluster } from "../filled-cluster.ts";
import { recyclePages } from "../recycle-pages.ts";
import type { Contender, Row } from "../row.ts";
import { shared } from "../shared.ts";
import { batchSends, roundMs } from "../workloads.ts";

const QUICK_DIVISOR = 64;
/** With what the rounds add, just short of the 128 MiB that brings on a checkpoint: the most that a start reads. */
const BYTES_AFTER_CHECKPOINT = 108 * MIB;
const TOP_UP_BYTES = 4 * MIB;
/** Sent while the broker is down. */
const MISSED_BYTES = MIB;

const scaled = (bytes: number, quick: boolean): number => (quick ? bytes / QUICK_DIVISOR : bytes);

/** Both rows use the small one. The large one is gone before any rate is measured. */
const smallCluster = shared((dir, quick, stack) => fillCluster(dir, scaled(GIB, quick), stack));

async function topUp(filled: FilledCluster, quick: boolean): Promise<void> {
  for (;;) {
    const { flushed, dispatched } = await filled.atLeader();
    const beyondBytes = flushed - dispatched - scaled(BYTES_AFTER_CHECKPOINT, quick);
    if (beyondBytes >= 0 && (quick || beyondBytes < 2 * TOP_UP_BYTES)) return filled.settle();
    await filled.send(TOP_UP_BYTES);
  }
}

/** From the start of a killed follower's process until it is in every shard's in-sync set again. */
async function secondsToSync(filled: FilledCluster): Promise<number> {
  const { cluster, leader, follower } = filled;
  await cluster.stop(follower.url, "SIGKILL");
  await until("the killed broker is dropped", async () => {
    const { brokers, shards } = await leader.cluster();
    const isOut = shards.every(({ inSync, lag }) => lag && !inSync.includes(follower.id));
    return isOut && brokers.every(({ id }) => id !== follower.id);
  });
  await filled.send(MISSED_BYTES);
  const startMs = performance.now();
  await cluster.start(follower.url);
  await until("the broker is in sync", async () => (await fetch(`${follower.url}/healthz?synced`)).ok, 5);
  const seconds = (performance.now() - startMs) / 1000;
  const { shards } = await leader.cluster();
  ok(
    shards.every(({ lag }) => lag?.every(({ broker, bytes }) => broker !== follower.id || bytes === 0)),
    "The broker is in sync without the whole log",
  );
  await filled.settle();
  return seconds;
}

function restarts(gib: number): Contender {
  return {
    name: `${gib} GiB`,
    role: gib === 1 ? "peer" : "subject",
    async start(dir, quick) {
      await using parts = new AsyncDisposableStack();
      const filled = await (gib === 1
        ? smallCluster(dir, quick)
        : fillCluster(dir, scaled(gib * GIB, quick), parts));
      await topUp(filled, quick);
      const owned = parts.move();
      return { round: () => secondsToSync(filled), [Symbol.asyncDispose]: () => owned.disposeAsync() };
    },
  };
}

const sendRate = ({ driver }: FilledCluster, quick: boolean): Promise<number> =>
  batchSends(KIB)(driver, roundMs(quick));

/** For a follower that has just been started on an empty directory. */
async function rateWhileCopying(filled: FilledCluster, quick: boolean): Promise<number> {
  await until("the copying has begun", async () => (await filled.atFollower()).flushed > 0, 5);
  const [goal, before] = [await filled.atLeader(), await filled.atFollower()];
  const [rate, after] = await Promise.all([
    sendRate(filled, quick),
    sleep(roundMs(quick)).then(filled.atFollower),
  ]);
  const hasLasted = before.flushed < after.flushed && after.flushed < goal.flushed;
  // A quick run's log is copied at once.
  ok(quick || hasLasted, "The copying did not last for the whole round");
  return rate;
}

const undisturbed: Contender = {
  name: "no rebuild",
  role: "peer",
  async start(dir, quick) {
    const filled = await smallCluster(dir, quick);
    const round = async (): Promise<number> => {
      if (!quick) recyclePages(dir);
      const rate = await sendRate(filled, quick);
      await filled.settle();
      return rate;
    };
    return { round, async [Symbol.asyncDispose](): Promise<void> {} };
  },
};

const rebuilding: Contender = {
  name: "one copy being rebuilt",
  role: "subject",
  async start(dir, quick) {
    const filled = await smallCluster(dir, quick);
    const { cluster, leader, follower } = filled;
    let afterwards = 0;
    const round = async (): Promise<number> => {
      await cluster.stop(follower.url, "SIGTERM");
      rmSync(cluster.directoryOf(follower.url), { recursive: true });
      run(["sync"]);
      if (!quick) recyclePages(dir);
      await cluster.start(follower.url);
      const rate = await rateWhileCopying(filled, quick);
      // Once it is in sync, the copy reads its whole log to build its queues.
      await untilInSync(leader);
      afterwards = await sendRate(filled, quick);
      await filled.settle();
      return rate;
    };
    const details = async (): Promise<Record<string, number>> => ({ "just after": afterwards });
    return { round, details, async [Symbol.asyncDispose](): Promise<void> {} };
  },
};

/** The sends come last, since each of their rounds adds to the log. */
export const CLUSTER_HEALING_ROWS: readonly Row[] = [
  {
    name: "cluster-healing/in-sync-after-start",
    unit: "s",
    better: "lower",
    contenders: [restarts(1), restarts(10)],
    targets: ["1 GiB", "10 GiB"].map((contender) => ({ contender, figure: 2 })),
  },
  {
    name: "cluster-healing/sends-during-rebuild",
    unit: "msg/s",
    better: "higher",
    contenders: [undisturbed, rebuilding],
    targets: [{ contender: rebuilding.name, times: 0.7 }],
  },
];
