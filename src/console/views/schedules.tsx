import type { JSX } from "preact";
import type { ScheduleInfo } from "../../client/index.ts";
import { formatDuration } from "../../runtime/units.ts";
import { fromNow, legible, localTime } from "../format.ts";
import { RowActions } from "../parts/buttons.tsx";
import { type Proposal, Propose } from "../parts/confirm.tsx";
import { type Column, Empty, Heading } from "../parts/layout.tsx";
import { pathOf } from "../parts/lists.tsx";
import { NameList } from "../parts/name-list.tsx";
import { linkTo } from "../route.ts";

const PREVIEW_CHARACTERS = 200;

function timingOf({ cron, zone = "UTC", every = 0 }: ScheduleInfo): string {
  return cron === undefined ? `every ${formatDuration(every)}` : `${cron} in ${zone}`;
}

function deletion({ topic, name }: ScheduleInfo): Proposal {
  return {
    title: `Delete ${name}`,
    verb: "Delete",
    plan: () => ({
      effect: `The schedule ${name} will send no more to ${topic}.`,
      detail: "What it has sent stays. A program that puts the schedule as it starts will make it again.",
      destroys: true,
      make: (mq) => mq.deleteSchedule(topic, name).then(() => `Deleted ${name}`),
    }),
  };
}

const COLUMNS: readonly Column<ScheduleInfo>[] = [
  {
    title: "Schedule",
    kind: "fill wrapped",
    cell: (schedule) => (
      <>
        <a href={linkTo("topics", { topic: schedule.topic })}>{schedule.topic}</a> / {schedule.name}
        <div class="muted">{legible(timingOf(schedule))}</div>
      </>
    ),
  },
  {
    title: "Body",
    kind: "wide short",
    cell: ({ body = "(binary)" }) => legible(body.slice(0, PREVIEW_CHARACTERS)),
  },
  {
    title: "After an outage",
    kind: "wide muted",
    cell: ({ missed }) => (missed === "once" ? "fires once" : "skips"),
  },
  {
    title: "Next",
    kind: "number",
    cell: ({ nextAt }) =>
      nextAt === null ? "never" : <span title={localTime(nextAt)}>{fromNow(nextAt)}</span>,
  },
  {
    title: "Actions",
    kind: "number",
    cell: (schedule) => (
      <RowActions>
        <Propose to={deletion(schedule)}>Delete</Propose>
      </RowActions>
    ),
  },
];

export function Schedules(): JSX.Element {
  return (
    <>
      <Heading title="Schedules" note="Messages that the broker sends by cron or by interval" />
      <NameList<ScheduleInfo>
        title="All schedules"
        filter="topic/name starts with"
        columns={COLUMNS}
        empty={<Empty title="No schedules yet">A program or the command line makes them.</Empty>}
        list={(mq, page) => mq.schedules(page)}
        nameOf={pathOf}
      />
    </>
  );
}
