/** A cluster whose messages are all in one shard, and a follower of that shard to take away and bring back. */
import { ok } from "node:assert";
import { statfsSync } from "node:fs";
import { run } from "../scripts/project.ts";
import { connect, type Keelmq } from "../src/client/index.ts";
import { shardDirectory } from "../src/cluster/enrolment.ts";
import { formatSize, GIB, KIB, MIB } from "../src/runtime/units.ts";
import { pathsOf } from "../src/store/directory.ts";
import { realDisk } from "../src/store/disk/real-disk.ts";
import {
  type Checkpoint,
  NOTHING_DISPATCHED,
  readCheckpoint,
} from "../src/store/recovery/checkpoint-file.ts";
import { type Cluster, startCluster, until, untilInSync } from "./cluster.ts";
import { Driver } from "./driver.ts";
import { keelmqDriver } from "./workloads.ts";

/** The one that the driver sends to. */
const TOPIC = "bench-0";
/** The driver reads each step back, which is quick while that is in the page cache. */
const STEP_BYTES = 128 * MIB;
const STEP_TIMEOUT_MS = 60_000;
const BATCH_SIZE = 1024;
const BATCHES_IN_FLIGHT = 8;
/** For what the rounds add. */
const SPARE_BYTES = 6 * GIB;
const NO_CHECKPOINT: Checkpoint = { flushed: 0, highWater: 0, dispatched: NOTHING_DISPATCHED };

export interface FilledCluster {
  readonly cluster: Cluster;
  readonly driver: Driver;
  /** The shard's leader, which is never stopped. */
  readonly leader: Keelmq;
  readonly follower: { readonly id: number; readonly url: string };
  /** Sends a whole number of MiB in messages of 1 KiB, and reads them back. */
  send(bytes: number): Promise<void>;
  /** How far that copy's log is flushed, and its queues are built. */
  atLeader(): Promise<Checkpoint>;
  atFollower(): Promise<Checkpoint>;
  /** Until every copy is in sync, and the follower has built its queues as far as the leader. */
  settle(): Promise<void>;
}

export async function fillCluster(
  dir: string,
  logBytes: number,
  stack: AsyncDisposableStack,
): Promise<FilledCluster> {
  const { bavail, bsize } = statfsSync(dir);
  const neededBytes = 3 * logBytes + SPARE_BYTES;
  ok(bavail * bsize >= neededBytes, `This row needs ${formatSize(neededBytes)} free in ${dir}`);
  const cluster = await startCluster(dir, stack);
  await cluster.mq.putTopic(TOPIC, { queues: 1 });
  const shard = Number.parseInt((await cluster.mq.send(TOPIC, "first")).id.slice(0, 4), 16);
  const { brokers, shards } = await cluster.mq.cluster();
  const [first, follower] = [true, false].map((leads) =>
    brokers.find(({ id }) => (id === shards[shard]?.leader) === leads),
  );
  ok(first && follower);
  const leader = stack.use(connect(first.url));
  const driver = stack.use(await Driver.start(keelmqDriver(first.url)));
  const checkpointOf = async (url: string): Promise<Checkpoint> => {
    const { checkpoint } = pathsOf(shardDirectory(cluster.directoryOf(url), shard));
    return (await readCheckpoint(realDisk, checkpoint)) ?? NO_CHECKPOINT;
  };
  const filled: FilledCluster = {
    cluster,
    driver,
    leader,
    follower,
    async send(bytes) {
      await driver.ask(`send ${KIB} ${BATCH_SIZE} ${BATCHES_IN_FLIGHT} ${bytes / KIB}`, STEP_TIMEOUT_MS);
    },
    atLeader: () => checkpointOf(first.url),
    atFollower: () => checkpointOf(follower.url),
    async settle() {
      await untilInSync(leader);
      await until(
        "the follower has built its queues",
        async () => (await filled.atFollower()).dispatched >= (await filled.atLeader()).dispatched,
      );
      run(["sync"]);
    },
  };
  for (let left = logBytes; left > 0; left = logBytes - (await filled.atLeader()).flushed)
    await filled.send(Math.min(Math.ceil(left / MIB) * MIB, STEP_BYTES));
  await filled.settle();
  return filled;
}
