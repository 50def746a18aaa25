import type { JSX } from "preact";
import type { GroupInfo, Status, TaskStatus } from "../../client/index.ts";
import { formatSize } from "../../runtime/units.ts";
import { counted, fromNow, span, whole } from "../format.ts";
import { type Proposal, Propose } from "../parts/confirm.tsx";
import { Answer, Card, type Column, Empty, ErrorGist, Facts, Heading, Table } from "../parts/layout.tsx";
import { GROUP_COLUMNS, pathOf } from "../parts/lists.tsx";
import { expiryOf, LogPicture, logTitle, type Segment } from "../parts/log-picture.tsx";
import { Ranking } from "../parts/ranking.tsx";
import { linkTo } from "../route.ts";
import type { ViewProps } from "./view.ts";

const LISTED_ROWS = 10;

const CLEAN: Proposal = {
  title: "Delete expired segments",
  verb: "Delete",
  plan: () => ({
    effect: "The cleaner runs now, whatever the hour.",
    detail: "Expired messages go even if they are unconsumed, unless their topic or the store keeps those.",
    destroys: true,
    async make(mq) {
      const { deletedSegments, freedBytes } = await mq.clean();
      return `Deleted ${counted(deletedSegments, "segment")}, which freed ${formatSize(freedBytes)}`;
    },
  }),
};

const TASK_COLUMNS: readonly Column<TaskStatus>[] = [
  {
    title: "Task",
    kind: "fill",
    cell: ({ name, lastError }) => (
      <>
        {name}
        {lastError && <ErrorGist text={lastError} />}
      </>
    ),
  },
  { title: "Every", kind: "wide number muted", cell: ({ periodMs }) => (periodMs ? span(periodMs) : "–") },
  { title: "Runs", kind: "number", cell: ({ runs }) => whole(runs) },
  { title: "Failures", kind: "number", cell: ({ failures }) => whole(failures) },
];

export function Log({ statusHistory }: ViewProps): JSX.Element {
  return (
    <>
      <Heading title="Log" note="Every message, and all of the broker's state, in the order it was written">
        {statusHistory.value && <Propose to={CLEAN}>Delete expired segments</Propose>}
      </Heading>
      <Answer of={statusHistory}>{({ status }) => <LogDetails status={status} />}</Answer>
    </>
  );
}

function LogDetails({ status }: { status: Status }): JSX.Element {
  const { positions, segments, disk, mapped, held } = status;
  const title = logTitle(status);
  const columns: Column<Segment>[] = [
    { title: "Offset", cell: ({ offset }) => whole(offset) },
    { title: "State", kind: "fill wrapped", cell: (segment) => expiryOf(segment, status) },
    {
      title: "Newest record",
      kind: "wide number muted",
      cell: ({ newestAt }) => (newestAt ? fromNow(newestAt) : "–"),
    },
  ];
  return (
    <>
      <Card title={title}>
        <LogPicture status={status} />
      </Card>
      <div class="pair">
        <Card title="Positions">
          <Facts
            of={[
              ["Start", whole(positions.start)],
              ["Checkpointed", whole(positions.dispatched)],
              ["Readable", whole(positions.highWater)],
              ["Flushed", whole(positions.flushed)],
              ["Committed", whole(positions.committed)],
              ["Written", whole(positions.written)],
            ]}
          />
        </Card>
        <Card title="Store">
          <Facts
            of={[
              ["Mode", `${status.flush} flush, ${status.writeMode} writes`],
              ["Disk used", formatSize(disk.usedBytes)],
              ["Disk free", `${formatSize(disk.freeBytes)} of ${formatSize(disk.totalBytes)}`],
              ["Mapped", `${formatSize(mapped.bytes)} in ${counted(mapped.files, "file")}`],
              ["Held", `${whole(held.delayed)} delayed, ${whole(held.prepared)} prepared`],
              ["Held quota", `${formatSize(held.bytes)} of ${formatSize(held.quotaBytes)}`],
            ]}
          />
        </Card>
      </div>
      <Card title="Oldest segments">
        <Table columns={columns} rows={segments.list.slice(0, LISTED_ROWS)} keyOf={({ offset }) => offset} />
      </Card>
      <Stragglers status={status} />
      <Card title="Background tasks">
        <Table columns={TASK_COLUMNS} rows={status.tasks} keyOf={({ name }) => name} />
      </Card>
    </>
  );
}

function Stragglers({ status: { groups, retentionMs } }: { status: Status }): JSX.Element {
  const oldest = (all: readonly GroupInfo[]): GroupInfo[] =>
    all
      .filter(
        ({ oldestPendingAt }) => (oldestPendingAt ?? Number.POSITIVE_INFINITY) < Date.now() - retentionMs,
      )
      .sort((a, b) => Number(a.oldestPendingAt) - Number(b.oldestPendingAt))
      .slice(0, LISTED_ROWS);
  return (
    <Card
      title="Groups that still need old messages"
      actions={<a href={linkTo("disk")}>What uses the disk</a>}
    >
      <Ranking<GroupInfo>
        noun="group"
        total={groups.count}
        columns={GROUP_COLUMNS}
        empty={<Empty title={`No group waits on a message older than ${span(retentionMs)}`} />}
        list={(mq, page) => mq.groups(undefined, page)}
        nameOf={pathOf}
        choose={oldest}
      />
      <p class="footnote">
        When a segment goes, those of its messages that a policy or a retry still keeps move to the archive.
      </p>
    </Card>
  );
}
