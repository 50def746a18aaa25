/** Which metrics a broker has. Nothing is kept between scrapes, so a caller sees only its own `mq`. */
import type {
  ClusterInfo,
  GroupInfo,
  Keelmq,
  QueueInfo,
  ShardInfo,
  Status,
  TopicInfo,
  Totals,
} from "../api/types.ts";
import { capabilitiesOf, type GroupGauges, type OwnShare } from "../broker/capabilities.ts";
import type { Counters } from "../broker/counters.ts";
import type { Work } from "../broker/groups/work-meter.ts";
import type { RequestCounts } from "../transport/request-counts.ts";
import { type Family, type HistogramFamily, type Labels, MetricsPage, seconds } from "./metrics-page.ts";

/** How many topics, and how many groups, get series of their own: the first by name. */
export const LISTED = 1000;
/** How many of those groups get histograms, which take many series each. */
const TIMED = 100;

const BROKER: readonly Family<Status>[] = [
  ["start_time_seconds", "When the broker started.", (status) => seconds(status.startedAt)],
  ["writable", "1 if sends are taken, else 0.", (status) => Number(status.writable)],
  ["disk_free_bytes", "Free space on the store's volume.", ({ disk }) => disk.freeBytes],
  ["disk_size_bytes", "Size of the store's volume.", ({ disk }) => disk.totalBytes],
  ["disk_used_bytes", "Blocks that the store has on its volume.", ({ disk }) => disk.usedBytes],
  ["archive_files", "Files in the archive.", ({ archive }) => archive.files],
  ["archive_bytes", "Size of those files.", ({ archive }) => archive.bytes],
  ["log_segments", "Segments in the commit log.", ({ segments }) => segments.count],
  ["retention_seconds", "How long messages are kept.", (status) => seconds(status.retentionMs)],
  ["mapped_files", "Files that the process has mapped.", ({ mapped }) => mapped.files],
  ["mapped_bytes", "Size of those files.", ({ mapped }) => mapped.bytes],
  ["delayed_messages", "Messages that are not yet due.", ({ held }) => held.delayed],
  ["open_transactions", "Prepared messages that are still open.", ({ held }) => held.prepared],
  ["held_bytes", "What is used of the quota for held messages.", ({ held }) => held.bytes],
  ["held_quota_bytes", "The quota for held messages.", ({ held }) => held.quotaBytes],
  ["topics", "Topics that exist.", (status) => status.topics],
  ["groups", "Groups that exist.", ({ groups }) => groups.count],
  ["groups_lag_messages", "Messages not yet settled, over all groups.", ({ groups }) => groups.lag],
  ["groups_dead_messages", "Dead letters, over all groups.", ({ groups }) => groups.dead],
  [
    "groups_expired_messages",
    "Messages that expired unsettled, over all groups.",
    ({ groups }) => groups.expired,
  ],
  [
    "groups_at_risk",
    "Groups whose oldest message has used half its retention.",
    ({ groups }) => groups.atRisk,
  ],
];

const TOTALS: readonly Family<Totals>[] = [
  ["sent_messages_total", "Messages stored by sends.", (totals) => totals.sent],
  ["sent_bytes_total", "Bytes in the bodies of those messages.", (totals) => totals.sentBytes],
  ["delivered_messages_total", "Deliveries to groups, with retries.", (totals) => totals.delivered],
  ["acknowledged_messages_total", "Deliveries acknowledged.", (totals) => totals.acknowledged],
];

/** For the whole broker, and under `group_` for each group. */
const WORK: readonly Family<Work>[] = [
  ["retries_total", "Deliveries after a message's first attempt.", (work) => work.retries],
  ["failed_attempts_total", "Attempts that their receiver reported as failed.", (work) => work.failures],
  ["lapsed_leases_total", "Attempts whose lease ran out.", (work) => work.lapses],
  ["timeouts_total", "Attempts that the broker ended at their group's timeout.", (work) => work.timeouts],
  ["dead_lettered_messages_total", "Messages that became dead letters.", (work) => work.deaths],
];

const FIRINGS: readonly Family<Counters["firings"]>[] = [
  ["schedule_firings_total", "Messages that schedules have sent.", ({ fired }) => fired],
  ["schedule_misses_total", "Times that a schedule was found past its due time.", ({ missed }) => missed],
];

const GROUP_GAUGES: readonly Family<GroupGauges>[] = [
  [
    "group_workers",
    "Named workers that were seen in the last minute, or hold a lease.",
    (group) => group.workers,
  ],
  [
    "group_at_limit",
    "1 if the group's maxLeased or rate allows no delivery now.",
    (group) => Number(group.isAtLimit),
  ],
];

const WORK_TIMES: readonly HistogramFamily<Work>[] = [
  ["wait_duration_seconds", "From stored, or due, to the first delivery.", (work) => work.waitTimes],
  ["run_duration_seconds", "From a lease to its acknowledgement or failure.", (work) => work.runTimes],
];

function forGroups<Value>(
  families: readonly (readonly [string, string, (work: Work) => Value])[],
): [string, string, (group: { readonly work: Work }) => Value][] {
  return families.map(([name, help, value]) => [`group_${name}`, help, ({ work }) => value(work)]);
}

function overQueues(value: (queue: QueueInfo) => number): (topic: TopicInfo) => number {
  return ({ queues }) => queues.reduce((sum, queue) => sum + value(queue), 0);
}

const TOPIC: readonly Family<TopicInfo>[] = [
  ["topic_messages_total", "Messages that ever joined the topic.", overQueues((queue) => queue.maxOffset)],
  ["topic_retained_messages", "Messages that the topic holds.", (topic) => topic.messages],
  ["topic_bytes", "Size of those messages, before the archive compresses them.", (topic) => topic.bytes],
  ["topic_delayed_messages", "The topic's messages that are not yet due.", (topic) => topic.delayed],
];

const GROUP: readonly Family<GroupInfo>[] = [
  ["group_lag_messages", "Messages not yet settled.", (group) => group.lag],
  ["group_leased_messages", "Messages that a receiver holds.", (group) => group.leased],
  ["group_retrying_messages", "Messages that wait for another attempt.", (group) => group.retrying],
  ["group_dead_messages", "Dead letters.", (group) => group.dead],
  ["group_expired_messages_total", "Messages that expired unsettled.", (group) => group.expired],
  ["group_filtered_messages_total", "Messages that the group's tags left out.", (group) => group.filtered],
  [
    "group_at_risk",
    "1 if the oldest unsettled message has used half its retention.",
    (group) => Number(group.atRisk),
  ],
  ["group_paused", "1 if deliveries are stopped.", (group) => Number(group.paused)],
];

const SHARD: readonly Family<ShardInfo>[] = [
  ["shard_has_leader", "1 if a broker leads the shard.", (shard) => Number(shard.leader !== null)],
  ["shard_leader_epoch", "Goes up with each change of leader.", (shard) => shard.epoch],
  ["shard_replicas", "Brokers that keep a copy.", (shard) => shard.replicas.length],
  ["shard_in_sync_replicas", "Copies that have every acknowledged write.", (shard) => shard.inSync.length],
];

const CLUSTER: readonly Family<ClusterInfo>[] = [
  ["cluster_brokers", "Brokers that are registered.", ({ brokers }) => brokers.length],
  [
    "cluster_brokers_away",
    "Brokers that are down, and have not been drained.",
    ({ away = [] }) => away.length,
  ],
  [
    "cluster_moves",
    "Shards that are moving.",
    ({ shards }) => shards.filter(({ movingTo }) => movingTo).length,
  ],
  [
    "cluster_min_in_sync",
    "The fewest copies that a write needs.",
    ({ settings }) => Number(settings.minInSync),
  ],
  [
    "zookeeper_connected",
    "1 if this broker reaches ZooKeeper.",
    ({ zookeeper }) => Number(zookeeper === "connected"),
  ],
];

/** A broker of a cluster counts only the shards that it leads. */
export async function metricsOf(broker: Keelmq, requests?: RequestCounts): Promise<string> {
  const mq = capabilitiesOf(broker).ownShare;
  const [cluster, status, topics, groups] = await Promise.all([
    mq.cluster(),
    mq.status(),
    mq.topics({ limit: LISTED }),
    mq.groups(undefined, { limit: LISTED }),
  ]);
  const page = new MetricsPage();
  const { counters } = mq;
  const { totals, tasks } = counters ?? status;

  page.add([["info", "Always 1; the labels describe the broker.", () => 1]], [status], (each) => ({
    version: each.version,
    flush: each.flush,
    write_mode: each.writeMode,
  }));
  page.add(BROKER, [status]);
  page.add(TOTALS, [totals]);
  page.add(
    [["log_position_bytes", "Offsets in the commit log.", ([, offset]) => offset]],
    Object.entries(status.positions),
    ([name]) => ({ position: name.replace("highWater", "high_water") }),
  );
  page.add(
    [
      ["task_runs_total", "Runs of a background task.", (task) => task.runs],
      ["task_failures_total", "Runs of a background task that failed.", (task) => task.failures],
    ],
    tasks,
    (task) => ({ task: task.name }),
  );
  page.add(TOPIC, topics, (topic) => ({ topic: topic.name }));
  page.add(GROUP, groups, groupLabels);
  page.add(
    [
      [
        "group_oldest_pending_time_seconds",
        "When the oldest unsettled message was stored.",
        (group) => seconds(group.oldestPendingAt as number),
      ],
    ],
    groups.filter((group) => group.oldestPendingAt !== null),
    groupLabels,
  );
  page.add(
    [["unlisted", "Topics or groups that have no series of their own.", ([, count]) => count]],
    Object.entries({ topic: unlisted(status.topics, topics), group: unlisted(status.groups.count, groups) }),
    ([kind]) => ({ kind }),
  );
  if (counters) addWork(page, mq, counters, groups);
  if (mq.scheduleCount !== undefined)
    page.add([["schedules", "Schedules that exist.", (count) => count]], [mq.scheduleCount]);
  if (requests) addRequests(page, "http", requests);
  for (const [protocol, counts] of requests?.otherProtocols ?? []) addRequests(page, protocol, counts);
  if (cluster.zookeeper !== "none") {
    page.add(CLUSTER, [cluster]);
    page.add(SHARD, cluster.shards, ({ id }) => ({ shard: String(id) }));
    page.add(
      [["shard_follower_lag_bytes", "How far a follower is behind this leader.", ({ bytes }) => bytes]],
      cluster.shards.flatMap(({ id, lag = [] }) => lag.map((each) => ({ id, ...each }))),
      ({ id, broker }) => ({ shard: String(id), follower: String(broker) }),
    );
  }
  return page.text();
}

function addWork(page: MetricsPage, mq: OwnShare, counters: Counters, groups: readonly GroupInfo[]): void {
  page.add(WORK, [counters.work]);
  page.add(FIRINGS, [counters.firings]);
  page.addHistograms(WORK_TIMES, [counters.work]);
  page.addHistograms(
    [["flush_duration_seconds", "Flushes of the commit log.", ({ flushTimes }) => flushTimes]],
    [counters],
  );
  const working = groups.flatMap((group) => {
    const work = mq.workOf?.({ topic: group.topic, group: group.name });
    return work ? [{ ...group, work }] : [];
  });
  const deliveries: Family<Work> = ["deliveries_total", "Leases, with retries.", (work) => work.deliveries];
  page.add(forGroups([deliveries, ...WORK]), working, groupLabels);
  page.addHistograms(forGroups(WORK_TIMES), working.slice(0, TIMED), groupLabels);
  const gauged = groups.flatMap((group) => {
    const gauges = mq.gaugesOf?.({ topic: group.topic, group: group.name });
    return gauges ? [{ ...group, ...gauges }] : [];
  });
  page.add<GroupInfo & GroupGauges>(GROUP_GAUGES, gauged, groupLabels);
}

function addRequests(page: MetricsPage, protocol: string, requests: RequestCounts): void {
  const subject = `${protocol.toUpperCase()} requests`;
  const operations = Array.from(requests.byOperation, ([operation, counts]) => ({ operation, counts }));
  page.add(
    [[`${protocol}_requests_total`, `${subject} that have arrived.`, ({ counts }) => counts.requests]],
    operations,
    ({ operation }) => ({ operation }),
  );
  page.add(
    [[`${protocol}_errors_total`, `${subject} that were refused or failed.`, ({ count }) => count]],
    operations.flatMap(({ operation, counts }) =>
      Array.from(counts.errors, ([code, errors]) => ({ operation, code, ...errors })),
    ),
    ({ operation, code, status }) => ({ operation, code, status: String(status) }),
  );
}

function groupLabels({ topic, name }: GroupInfo): Labels {
  return { topic, group: name };
}

/** The count and the list are taken at different moments, so only a full list leaves any out. */
function unlisted(count: number, listed: readonly unknown[]): number {
  return listed.length < LISTED ? 0 : Math.max(0, count - LISTED);
}
