/** What a broker says of its cluster, and of its health within it. */

import type { ClusterBrokerInfo, ClusterInfo, ShardInfo } from "../api/cluster-types.ts";
import type { Health, Status } from "../api/types.ts";
import { healthOf } from "../broker/status.ts";
import { BrokerError } from "../runtime/errors.ts";
import { VERSION } from "../runtime/version.ts";
import { defaultWriteMode } from "../store/defaults.ts";
import { realDisk } from "../store/disk/real-disk.ts";
import { MappedFile } from "../store/mapped/mapped-file.ts";
import { isPresent } from "./decisions.ts";
import type { Member } from "./member.ts";
import { askLeaders } from "./peer-calls.ts";
import { belowMinimum } from "./refusals.ts";
import { fullerThanLeader } from "./replication/fuller-copy.ts";
import type { Router } from "./router.ts";
import type { Reassignment } from "./zookeeper/nodes.ts";

const NO_MOVE: Partial<Reassignment> = {};

/** By shard id. */
export type Lags = Record<number, NonNullable<ShardInfo["lag"]>>;

export function lagsHere({ shards }: Member): Lags {
  const led = [...shards.values()].flatMap(({ id, leadership }) =>
    leadership ? [[id, leadership.lag]] : [],
  );
  return Object.fromEntries(led);
}

export function lagsEverywhere(member: Member): Promise<Lags> {
  return askLeaders(member.membership, "/lag", lagsHere(member));
}

export function clusterInfo({ membership, options: { clock } }: Member, lags: Lags): ClusterInfo {
  const { view, session, observations } = membership;
  const { shards, replicas, minInSync, settings } = view.config;
  const holders = new Set([...view.shards.values()].flatMap((shard) => shard.replicas));
  const infoOf = (id: number, url: string): ClusterBrokerInfo => {
    const { zone, draining } = view.known.get(id) ?? {};
    return { id, url, ...(zone !== undefined && { zone }), ...(draining && { draining }) };
  };
  const away = [...view.known]
    .filter(([id, { draining }]) => !view.brokers.has(id) && (holders.has(id) || !draining))
    .map(([id, { url }]) => ({
      ...infoOf(id, url),
      since: Math.round(clock.now() - (observations.awayMs(id, clock.elapsed()) ?? 0)),
    }));
  return {
    controller: view.controller?.broker ?? null,
    brokers: Array.from(view.brokers, ([id, { url }]) => infoOf(id, url)),
    ...(away.length > 0 && { away }),
    shards: Array.from(view.shards, ([id, { leader, epoch, replicas, inSync }]) => {
      const [{ replicas: movingTo, reason }, lag] = [view.reassignments.get(id) ?? NO_MOVE, lags[id]];
      const move = { ...(movingTo && { movingTo }), ...(reason && { moveReason: reason }) };
      const fullerOn = fullerThanLeader(view, id, leader);
      const trouble = fullerOn.length > 0 && { fullerOn };
      return { id, leader, epoch, replicas, inSync, ...move, ...(lag && { lag }), ...trouble };
    }),
    settings: { shards, replicas, minInSync, ...settings },
    zookeeper: session.isConnected ? "connected" : "unreachable",
  };
}

/** Writable if every shard is. It asks no other broker, so a broker that hangs cannot fail this health check. */
export function clusterHealth({ membership: { view }, shards }: Member, router: Router): Health {
  const { minInSync } = view.config;
  for (let shard = 0; shard < view.config.shards; shard++) {
    const broker = shards.get(shard)?.broker;
    const working = view.shards.get(shard)?.inSync.filter((each) => isPresent(view, shard, each)).length ?? 0;
    const refusal =
      router.refusalOf(shard) ?? (working < minInSync && belowMinimum(shard, working, minInSync));
    const health = refusal ? unwritable(refusal) : broker && healthOf(broker.store);
    if (health?.refusal) return health;
  }
  return { writable: true };
}

/**
 * Counts are summed over the shards that answered. The epoch, positions and segments are those of the first
 * such shard. The mapped files and the free disk space are this broker's own.
 */
export async function mergedStatus(
  member: Member,
  startedAt: number,
  shards: readonly number[],
  answers: readonly (Status | BrokerError)[],
): Promise<Status> {
  const { directory, settings } = member.options;
  const statuses = answers.filter((answer): answer is Status => !(answer instanceof BrokerError));
  const healths = answers.map((answer) => (answer instanceof BrokerError ? unwritable(answer) : answer));
  const refusal = healths.find((health) => health.refusal)?.refusal;
  const sum = (figure: (status: Status) => number): number =>
    statuses.reduce((total, each) => total + figure(each), 0);
  const sums = <Part extends "groups" | "totals" | "held" | "archive" | "disk">(
    part: Part,
    ...names: (keyof Status[Part])[]
  ): Status[Part] =>
    Object.fromEntries(
      names.map((name) => [name, sum((status) => (status[part]?.[name] as number | undefined) ?? 0)]),
    ) as never;
  const { freeBytes, totalBytes } = await realDisk.space(directory);
  const [first] = statuses;
  const missingShards = shards.filter((_, index) => answers[index] instanceof BrokerError);
  return {
    version: VERSION,
    startedAt,
    ...(first && { shard: first.shard }),
    ...(missingShards.length > 0 && { missingShards }),
    epoch: first?.epoch ?? 0,
    flush: settings.flush,
    writeMode: settings.writeMode ?? defaultWriteMode(settings.flush),
    writable: !refusal,
    ...(refusal && { refusal }),
    positions: first?.positions ?? {
      start: 0,
      written: 0,
      committed: 0,
      flushed: 0,
      highWater: 0,
      dispatched: 0,
    },
    segments: { count: 0, size: 0, bytes: 0, list: [], ...first?.segments },
    mapped: MappedFile.mapped,
    disk: { ...sums("disk", "usedBytes", "logBytes"), freeBytes, totalBytes },
    archive: sums("archive", "files", "bytes", "writtenBytes", "freedBytes"),
    retentionMs: first?.retentionMs ?? 0,
    topics: sum(({ topics }) => topics),
    groups: sums("groups", "count", "lag", "dead", "expired", "atRisk"),
    totals: sums("totals", "sent", "sentBytes", "delivered", "acknowledged"),
    held: sums("held", "delayed", "prepared", "bytes", "quotaBytes"),
    tasks: [...member.scheduler.status(), ...mergedTasks(statuses)],
  };
}

function mergedTasks(statuses: readonly Status[]): Status["tasks"] {
  const byName = Map.groupBy(
    statuses.flatMap(({ tasks }) => tasks),
    ({ name }) => name,
  );
  return Array.from(byName.values(), (tasks) => ({
    ...Object.assign({}, ...tasks),
    running: tasks.some(({ running }) => running),
    runs: tasks.reduce((sum, { runs }) => sum + runs, 0),
    failures: tasks.reduce((sum, { failures }) => sum + failures, 0),
  }));
}

function unwritable({ code, message: detail }: BrokerError): Health {
  return { writable: false, refusal: { code, detail } };
}
