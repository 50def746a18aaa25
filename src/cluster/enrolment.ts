/** How a directory comes to belong to a cluster: by founding it, by joining it, or by having done so before. */
import { randomBytes, randomUUID } from "node:crypto";
import { join } from "node:path";
import * as v from "valibot";
import type { BrokerOpener } from "../broker/broker.ts";
import type { BrokerSettings } from "../broker/settings.ts";
import { BrokerError } from "../runtime/errors.ts";
import { logger } from "../runtime/logging.ts";
import { pathsOf, refuseOtherUse, type StorePaths } from "../store/directory.ts";
import { makeDirectories, readFile, removeDurably, replaceFile } from "../store/disk/files.ts";
import { realDisk as disk } from "../store/disk/real-disk.ts";
import { listSegments } from "../store/mapped/segment-names.ts";
import { type EpochHistory, writeEpochHistory } from "../store/replication/epoch-history.ts";
import { placementPath } from "./placements.ts";
import { DEFAULT_SHAPE, type MemberSettings } from "./settings.ts";
import type { Operation } from "./zookeeper/connection.ts";
import { type Config, FOLDERS, NODES } from "./zookeeper/nodes.ts";
import type { Session } from "./zookeeper/session.ts";
import { wrongCluster } from "./zookeeper/view.ts";

const log = logger("cluster");

const CALLS_AT_ONCE = 256;
const FOUNDER = 1;

/** It lacks `broker` while this directory is founding the cluster, which may yet fail. */
const MEMBER_FILE = v.pipe(
  v.string(),
  v.parseJson(),
  v.object({ cluster: v.string(), broker: v.optional(v.number()) }),
);

export interface Identity {
  readonly cluster: string;
  readonly secret: string;
  readonly broker: number;
}

export interface Applicant {
  readonly session: Session;
  readonly directory: string;
  readonly url: string;
  readonly settings: BrokerSettings & MemberSettings;
  readonly openBroker: BrokerOpener;
}

/** Shard 0 is the directory itself, so that a lone broker's store can become it where it lies. */
export function shardDirectory(directory: string, shard: number): string {
  return shard === 0 ? directory : join(directory, "shards", String(shard));
}

/** Safe to repeat after a lost connection or a crash. If it refuses, it has changed nothing. */
export async function enrol(applicant: Applicant): Promise<Identity> {
  const { session, directory, url } = applicant;
  const paths = pathsOf(directory);
  await refuseOtherUse(disk, paths);
  const member = await readMember(paths);
  const cluster = NODES.cluster.decode(await session.read(NODES.cluster.path));
  if (member?.broker !== undefined) {
    if (cluster?.id !== member.cluster) throw wrongCluster(session, member.cluster, cluster?.id);
    return { cluster: cluster.id, secret: cluster.secret, broker: member.broker };
  }
  const isFounder = member !== undefined && member.cluster === cluster?.id;
  // A founding that did not happen leaves the lone broker's store as it was.
  if (member && !isFounder) for (const path of [paths.lineage, paths.member]) await removeDurably(disk, path);
  if (!isFounder) await refuseStrayReplicas(paths);
  const hasStore = (await disk.stat(paths.log)) && (await listSegments(disk, paths.log)).length > 0;
  if (!cluster) {
    await foundCluster(applicant, paths, hasStore ? await surveyLoneStore(applicant) : undefined);
    return enrol(applicant);
  }
  if (hasStore && !isFounder) throw clusterExists(paths, session);
  // The first shard names its founder by id, and the founder may have come back at another URL.
  const broker = isFounder ? FOUNDER : await brokerIdOf(session, url);
  await writeMember(paths, { cluster: cluster.id, broker });
  return { cluster: cluster.id, secret: cluster.secret, broker };
}

interface LoneStore {
  readonly lineage: EpochHistory;
  readonly topics: readonly string[];
}

async function surveyLoneStore({ directory, settings, openBroker }: Applicant): Promise<LoneStore> {
  await using broker = await openBroker(directory, settings);
  return { lineage: broker.store.lineage, topics: (await broker.topics()).map(({ name }) => name) };
}

/** Makes the cluster's nodes, unless another broker is first. */
async function foundCluster(
  { session, url, settings }: Applicant,
  paths: StorePaths,
  store?: LoneStore,
): Promise<void> {
  const config = shapeOf(settings);
  const id = randomUUID();
  await session.makeFolders(FOLDERS);
  const operations: Operation[] = [
    {
      create: NODES.cluster.path,
      data: NODES.cluster.encode({ id, secret: randomBytes(32).toString("hex") }),
    },
    { create: NODES.config.path, data: NODES.config.encode(config) },
    { create: NODES.configChanges.path },
    { create: NODES.controllerEpoch.path, data: NODES.controllerEpoch.encode({ epoch: 1 }) },
    { create: NODES.lastBrokerId.path, data: NODES.lastBrokerId.encode({ id: FOUNDER }) },
    { create: NODES.known.at(FOUNDER), data: NODES.known.encode({ url }) },
  ];
  if (store) {
    const data = NODES.topics.encode({ shard: 0 });
    for (let from = 0; from < store.topics.length; from += CALLS_AT_ONCE) {
      const names = store.topics.slice(from, from + CALLS_AT_ONCE);
      await Promise.all(names.map((name) => session.commit({ create: placementPath(name), data })));
    }
    const state = { replicas: [FOUNDER], leader: null, epoch: 0, inSync: [FOUNDER] };
    operations.push({ create: NODES.shards.at(0), data: NODES.shards.encode(state) });
    await writeMember(paths, { cluster: id });
    await writeEpochHistory(disk, paths, store.lineage);
  }
  if (await session.commit(...operations)) {
    log.info(
      "Founded a cluster of {shards} shards, {replicas} replicas and at least {minInSync} in sync",
      config,
    );
  } else if (!(await session.read(NODES.cluster.path))) {
    throw new BrokerError("wrong_cluster", {
      problem: `ZooKeeper at ${session.address} holds nodes that are not a whole keelmq cluster`,
      remedy: "give the cluster a root of its own in --zookeeper",
    });
  }
}

function shapeOf({
  shards = DEFAULT_SHAPE.shards,
  replicas = DEFAULT_SHAPE.replicas,
  minInSync = Math.floor(replicas / 2) + 1,
}: MemberSettings): Config {
  if (minInSync <= replicas) return { shards, replicas, minInSync, settings: {} };
  throw new BrokerError("invalid_setting", {
    problem: `--min-in-sync ${minInSync} is more than the ${replicas} replicas, so nothing could be written`,
    remedy: "lower it, or raise --replicas",
  });
}

async function brokerIdOf(session: Session, url: string): Promise<number> {
  const { known, lastBrokerId } = NODES;
  for (;;) {
    const last = lastBrokerId.decode(await session.read(lastBrokerId.path));
    const ids = await session.list(known.path);
    const entries = await Promise.all(ids.map(async (id) => known.decode(await session.read(known.at(id)))));
    const own = ids[entries.findIndex((entry) => entry?.url === url)];
    if (own !== undefined) return Number(own);
    const id = Math.max(last?.id ?? 0, ...ids.map(Number)) + 1;
    await session.commit(
      { set: lastBrokerId.path, data: lastBrokerId.encode({ id }), revision: last?.revision as number },
      { create: known.at(id), data: known.encode({ url }) },
    );
  }
}

async function readMember(paths: StorePaths): Promise<v.InferOutput<typeof MEMBER_FILE> | undefined> {
  const text = (await readFile(disk, paths.member))?.toString();
  if (text === undefined) return undefined;
  const result = v.safeParse(MEMBER_FILE, text);
  if (result.success) return result.output;
  throw new BrokerError("store_damaged", {
    problem: `${paths.member} does not say which cluster and broker this is`,
    remedy: "restore it or, if every shard has another copy in sync, start this broker on an empty directory",
  });
}

async function writeMember(paths: StorePaths, member: { cluster: string; broker?: number }): Promise<void> {
  await makeDirectories(disk, paths.own);
  await replaceFile(disk, paths.member, `${JSON.stringify(member)}\n`);
}

async function refuseStrayReplicas(paths: StorePaths): Promise<void> {
  const shards = (await disk.list(join(paths.root, "shards"))).some((name) => /^\d+$/.test(name));
  if (!shards && !(await disk.stat(paths.lineage))) return;
  throw new BrokerError("wrong_cluster", {
    problem: `${paths.root} holds copies of shards, but ${paths.member} is missing, so their cluster is not known`,
    remedy: "restore that file, or start this broker on an empty directory",
  });
}

function clusterExists(paths: StorePaths, session: Session): BrokerError {
  return new BrokerError("wrong_cluster", {
    problem: `${paths.root} holds a lone broker's store, and the cluster at ${session.address} exists already`,
    remedy: "join it with an empty directory; a store can only be the first broker of a new cluster",
  });
}
