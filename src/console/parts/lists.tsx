/** The tables of topics and of groups. */
import type { JSX } from "preact";
import type { GroupInfo, TopicInfo } from "../../client/index.ts";
import { formatSize } from "../../runtime/units.ts";
import { fromNow, joined, span, whole } from "../format.ts";
import { linkTo } from "../route.ts";
import { FirstReceive, FirstSend } from "./first-steps.tsx";
import type { Column } from "./layout.tsx";
import { NameList } from "./name-list.tsx";

/** Empty if the topic follows the store in all. */
export function policyOf(topic: TopicInfo): string {
  const { retention, keepUnconsumed, maxSize, whenFull, compact, dedupWindow, dedupBy } = topic;
  return joined(", ", [
    retention !== null && `kept ${retention === "forever" ? retention : span(retention)}`,
    keepUnconsumed !== null && (keepUnconsumed ? "keeps unconsumed" : "lets unconsumed expire"),
    compact && "compacted",
    maxSize && `at most ${formatSize(maxSize)}`,
    whenFull && (whenFull === "refuse" ? "refuses when full" : "drops oldest when full"),
    dedupWindow && `remembers idempotency keys for ${span(dedupWindow)}`,
    dedupBy && "tells repeats by key alone",
  ]);
}

export const TOPIC_NAME: Column<TopicInfo> = {
  title: "Topic",
  kind: "fill",
  cell: ({ name }) => <a href={linkTo("topics", { topic: name })}>{name}</a>,
};

const TOPIC_COLUMNS: readonly Column<TopicInfo>[] = [
  TOPIC_NAME,
  { title: "Policy", kind: "wide muted", cell: policyOf },
  { title: "Queues", kind: "number", cell: ({ queues }) => whole(queues.length) },
  { title: "Messages", kind: "number", cell: ({ messages }) => whole(messages) },
  { title: "Size", kind: "wide number muted", cell: ({ bytes }) => formatSize(bytes) },
];

export function TopicList(): JSX.Element {
  return (
    <NameList<TopicInfo>
      title="All topics"
      filter="Name starts with"
      columns={TOPIC_COLUMNS}
      empty={<FirstSend />}
      list={(mq, page) => mq.topics(page)}
      nameOf={({ name }) => name}
    />
  );
}

export function GroupState({ group }: { group: GroupInfo }): JSX.Element {
  if (group.atRisk) return <span class="badge bad">{group.paused ? "Paused, at risk" : "At risk"}</span>;
  if (group.paused) return <span class="badge warn">Paused</span>;
  if (group.expired > 0) return <span class="badge warn">{whole(group.expired)} expired</span>;
  if (group.lag === 0) return <span class={group.dead > 0 ? "badge" : "badge good"}>Caught up</span>;
  return <span class="badge">{group.leased > 0 ? "Working" : "Waiting"}</span>;
}

function count(value: number, tone?: string): JSX.Element {
  return <span class={value === 0 ? "muted" : tone}>{whole(value)}</span>;
}

/** What groups and schedules are sorted by. */
export function pathOf({ topic, name }: { topic: string; name: string }): string {
  return `${topic}/${name}`;
}

export const GROUP_COLUMNS: readonly Column<GroupInfo>[] = [
  {
    title: "Group",
    kind: "fill",
    cell: ({ topic, name }) => (
      <a href={linkTo("groups", { topic, group: name })}>
        <span class="muted">{topic} /</span> {name}
      </a>
    ),
  },
  { title: "State", kind: "state", cell: (group) => <GroupState group={group} /> },
  { title: "Lag", kind: "number", cell: ({ lag }) => count(lag) },
  { title: "Leased", kind: "wide number", cell: ({ leased }) => count(leased) },
  { title: "Retrying", kind: "wide number", cell: ({ retrying }) => count(retrying) },
  { title: "Dead", kind: "number", cell: ({ dead }) => count(dead, "alarming") },
  {
    title: "Oldest pending",
    kind: "wide number muted",
    cell: ({ oldestPendingAt }) => (oldestPendingAt === null ? "–" : fromNow(oldestPendingAt)),
  },
];

export function GroupList({ topic }: { topic?: string }): JSX.Element {
  return (
    <NameList<GroupInfo>
      title={topic === undefined ? "All groups" : "Groups"}
      filter={topic === undefined ? "topic/group starts with" : undefined}
      columns={GROUP_COLUMNS}
      empty={<FirstReceive topic={topic} />}
      list={(mq, page) => mq.groups(topic, page)}
      nameOf={pathOf}
    />
  );
}
