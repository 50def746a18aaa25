import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { Status, TaskStatus } from "../../client/index.ts";
import { formatSize } from "../../runtime/units.ts";
import { counted, fromNow, legible, span, whole } from "../format.ts";
import { Confirm, type Proposal } from "../parts/forms.tsx";
import { Card, type Column, Facts, Heading, Problem, Table } from "../parts/layout.tsx";
import { expiryOf, LogPicture, logTitle, type Segment } from "../parts/log-picture.tsx";
import type { ViewProps } from "./view.ts";

const LISTED_SEGMENTS = 10;

const CLEAN: Proposal = {
  title: "Delete expired segments",
  effect:
    "The cleaner runs now, whatever the hour. Expired messages go even if unconsumed, unless --keep-unconsumed is set.",
  verb: "Delete",
  destroys: true,
  async make(mq) {
    const { deletedSegments, freedBytes } = await mq.clean();
    return `Deleted ${counted(deletedSegments, "segment")}, which freed ${formatSize(freedBytes)}`;
  },
};

const TASK_COLUMNS: readonly Column<TaskStatus>[] = [
  {
    title: "Task",
    kind: "fill",
    cell: ({ name, lastError }) => (
      <>
        {name}
        {lastError && <div class="last-error">{legible(lastError)}</div>}
      </>
    ),
  },
  { title: "Every", kind: "wide number muted", cell: ({ periodMs }) => (periodMs ? span(periodMs) : "–") },
  { title: "Runs", kind: "number", cell: ({ runs }) => whole(runs) },
  { title: "Failures", kind: "number", cell: ({ failures }) => whole(failures) },
];

export function Log({ statusHistory: { value, error } }: ViewProps): JSX.Element {
  const [isCleaning, setCleaning] = useState(false);
  return (
    <>
      <Heading title="Log" note="Every message, and all of the broker's state, in the order it was written">
        {value && (
          <button type="button" onClick={() => setCleaning(true)}>
            Delete expired segments
          </button>
        )}
      </Heading>
      <Problem error={error} />
      {value && <LogDetails status={value.status} />}
      {isCleaning && <Confirm proposal={CLEAN} onClose={() => setCleaning(false)} />}
    </>
  );
}

function LogDetails({ status }: { status: Status }): JSX.Element {
  const { positions, segments, disk, mapped, held } = status;
  const title = logTitle(status);
  const columns: Column<Segment>[] = [
    { title: "Offset", cell: ({ offset }) => whole(offset) },
    { title: "State", kind: "fill", cell: (segment) => expiryOf(segment, status) },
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
        <Table
          columns={columns}
          rows={segments.list.slice(0, LISTED_SEGMENTS)}
          keyOf={({ offset }) => offset}
        />
      </Card>
      <Card title="Background tasks">
        <Table columns={TASK_COLUMNS} rows={status.tasks} keyOf={({ name }) => name} />
      </Card>
    </>
  );
}
