/** Each shard has its own retry and dead-letter topic for a group. A cluster's lists merge them by name. */
import type { GroupInfo, TopicInfo } from "../api/types.ts";

const TOPIC_COUNTS = ["messages", "bytes", "archivedBytes", "delayed"] as const;

export function mergeTopics(topics: readonly TopicInfo[]): TopicInfo[] {
  return Array.from(
    Map.groupBy(topics, ({ name }) => name),
    ([name, parts]) => ({
      ...(parts[0] as TopicInfo),
      name,
      // A leader of an older release gives none of these.
      ...Object.fromEntries(
        TOPIC_COUNTS.filter((count) => parts.some((part) => count in part)).map((count) => [
          count,
          parts.reduce((total, part) => total + (part[count] ?? 0), 0),
        ]),
      ),
      queues: parts.flatMap(({ queues }) => queues).map((each, queue) => ({ ...each, queue })),
    }),
  );
}

export function mergeGroups(groups: readonly GroupInfo[]): GroupInfo[] {
  const byName = Map.groupBy(groups, ({ topic, name }) => `${topic}/${name}`);
  return Array.from(byName.values(), (parts) => parts.reduce(sum));
}

function sum(a: GroupInfo, b: GroupInfo): GroupInfo {
  const times = [a.oldestPendingAt, b.oldestPendingAt].filter((time) => time !== null);
  return {
    ...a,
    paused: a.paused || b.paused,
    lag: a.lag + b.lag,
    leased: a.leased + b.leased,
    retrying: a.retrying + b.retrying,
    dead: a.dead + b.dead,
    expired: a.expired + b.expired,
    filtered: a.filtered + b.filtered,
    oldestPendingAt: times.length > 0 ? Math.min(...times) : null,
    atRisk: a.atRisk || b.atRisk,
  };
}
