import type { JSX } from "preact";
import type { Status, TopicInfo } from "../../client/index.ts";
import { formatSize } from "../../runtime/units.ts";
import { span, whole } from "../format.ts";
import { Answer, Card, type Column, Empty, Facts, Heading } from "../parts/layout.tsx";
import { policyOf, TOPIC_NAME } from "../parts/lists.tsx";
import { Ranking } from "../parts/ranking.tsx";
import type { ViewProps } from "./view.ts";

const SHOWN_TOPICS = 25;

export function Disk({ statusHistory }: ViewProps): JSX.Element {
  const isCluster = statusHistory.value?.status.shard !== undefined;
  const note = isCluster
    ? "One copy of each shard, and the free space of this broker"
    : "What the store takes, and for which topics";
  return (
    <>
      <Heading title="Disk" note={note} />
      <Answer of={statusHistory}>{({ status }) => <Usage status={status} />}</Answer>
    </>
  );
}

function Usage({ status }: { status: Status }): JSX.Element {
  const { disk, archive, held, retentionMs } = status;
  const columns: Column<TopicInfo>[] = [
    TOPIC_NAME,
    {
      title: "Policy",
      kind: "wide muted",
      cell: (topic) => policyOf(topic) || `kept ${span(retentionMs)}, as the store`,
    },
    { title: "Messages", kind: "wide number", cell: ({ messages }) => whole(messages) },
    {
      title: "In the log",
      kind: "number",
      cell: ({ bytes, archivedBytes = 0 }) => formatSize(bytes - archivedBytes),
    },
    { title: "In the archive", kind: "number", cell: ({ archivedBytes = 0 }) => formatSize(archivedBytes) },
  ];
  return (
    <>
      <Facts
        kind="figures"
        of={[
          ["Store", formatSize(disk.usedBytes)],
          ["Log", formatSize(disk.logBytes)],
          ["Archive", formatSize(archive.bytes)],
          ["Other files", formatSize(Math.max(0, disk.usedBytes - disk.logBytes - archive.bytes))],
          ["Free", formatSize(disk.freeBytes)],
        ]}
      />
      <Card title="Largest topics">
        <Ranking<TopicInfo>
          noun="topic"
          total={status.topics}
          columns={columns}
          empty={<Empty title="No topics yet" />}
          list={(mq, page) => mq.topics(page)}
          nameOf={({ name }) => name}
          choose={(topics) => topics.toSorted((a, b) => b.bytes - a.bytes).slice(0, SHOWN_TOPICS)}
        />
        <p class="footnote">
          A topic's size is that of the messages that can be read, before the archive compresses them. The log
          also holds the groups' progress, jobs' results, and what has expired since the last clean. Delayed
          messages and held retries take {formatSize(held.bytes)}. The other files are the queues, the index
          and a reserve.
        </p>
      </Card>
    </>
  );
}
