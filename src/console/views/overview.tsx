import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { GroupInfo, Status } from "../../client/index.ts";
import { hasCode } from "../../runtime/errors.ts";
import { formatSize } from "../../runtime/units.ts";
import { compact, counted, span, whole } from "../format.ts";
import { REFRESH_MS, useLoaded } from "../loading.ts";
import { Chart, type Measure } from "../parts/chart.tsx";
import { FirstReceive, FirstSend } from "../parts/first-steps.tsx";
import { Card, Heading, Problem, Table } from "../parts/layout.tsx";
import { GROUP_COLUMNS, GroupList, groupName, TopicList } from "../parts/lists.tsx";
import { LogPicture, logTitle } from "../parts/log-picture.tsx";
import { linkTo } from "../route.ts";
import type { Sample } from "../status-history.ts";
import type { ViewProps } from "./view.ts";

const RANKED_GROUPS = 500;
const SHOWN_GROUPS = 6;
const DECIMAL_STEPS = Array.from({ length: 13 }, (_, power) =>
  [1, 2, 5].map((step) => step * 10 ** power),
).flat();
const BINARY_STEPS = Array.from({ length: 50 }, (_, power) => 2 ** power);
const COUNT = { steps: DECIMAL_STEPS, figure: whole, tick: compact };

const MEASURES: readonly Measure[] = [
  {
    title: "Throughput",
    lines: [
      { field: "sentPerSecond", label: "sent/s", tone: "accent" },
      { field: "acknowledgedPerSecond", label: "acknowledged/s", tone: "violet" },
    ],
    ...COUNT,
  },
  { title: "Lag", lines: [{ field: "lag", label: "messages not yet settled", tone: "amber" }], ...COUNT },
  {
    title: "Disk",
    lines: [{ field: "usedBytes", label: "used by the store", tone: "blue" }],
    steps: BINARY_STEPS,
    figure: formatSize,
    tick: formatSize,
  },
];

export function Overview({ statusHistory: { value, error } }: ViewProps): JSX.Element {
  if (hasCode(error, "forbidden")) {
    return (
      <>
        <Heading title="Overview" note="This token reaches only part of the broker" />
        <TopicList />
        <GroupList />
      </>
    );
  }
  return (
    <>
      <Heading title="Overview" note={value && summaryOf(value.status)} />
      <Problem error={error} />
      {value && (
        <>
          {value.status.topics === 0 && (
            <div class="card">
              <FirstSend />
            </div>
          )}
          <Charts samples={value.samples} />
          <LogCard status={value.status} />
          {value.status.topics > 0 && <WorstGroups totals={value.status.groups} />}
        </>
      )}
    </>
  );
}

function summaryOf({ topics, groups, held, disk, flush, startedAt }: Status): string {
  return [
    counted(topics, "topic"),
    counted(groups.count, "group"),
    `${whole(held.delayed)} delayed`,
    `${formatSize(disk.freeBytes)} free`,
    `${flush} flush`,
    `up ${span(Math.max(0, Date.now() - startedAt))}`,
  ].join(" · ");
}

function Charts({ samples }: { samples: readonly Sample[] }): JSX.Element {
  const [pointedAtMs, setPointed] = useState<number | undefined>(undefined);
  return (
    <div class="charts">
      {MEASURES.map((measure) => (
        <Chart
          key={measure.title}
          measure={measure}
          samples={samples}
          pointedAtMs={pointedAtMs}
          onPoint={setPointed}
        />
      ))}
    </div>
  );
}

function worstFirst(a: GroupInfo, b: GroupInfo): number {
  return Number(b.atRisk) - Number(a.atRisk) || b.dead - a.dead || b.lag - a.lag;
}

function WorstGroups({ totals }: { totals: Status["groups"] }): JSX.Element {
  const { value, error } = useLoaded((mq) => mq.groups(undefined, { limit: RANKED_GROUPS }), [], REFRESH_MS);
  const actions = (
    <>
      {totals.atRisk > 0 && (
        <span class="badge bad">{counted(totals.atRisk, "group")} at risk of expiry</span>
      )}
      {totals.dead > 0 && <span class="badge bad">{counted(totals.dead, "dead letter")}</span>}
      <a href={linkTo("groups")}>All groups</a>
    </>
  );
  return (
    <Card title="Groups to watch" actions={actions}>
      <Problem error={error} />
      {value?.length === 0 && <FirstReceive />}
      {!!value?.length && (
        <Table
          columns={GROUP_COLUMNS}
          rows={value.toSorted(worstFirst).slice(0, SHOWN_GROUPS)}
          keyOf={groupName}
        />
      )}
      {totals.count > RANKED_GROUPS && (
        <p class="footnote">
          Chosen from the first {RANKED_GROUPS} of {counted(totals.count, "group")} by name.
        </p>
      )}
    </Card>
  );
}

function LogCard({ status }: { status: Status }): JSX.Element {
  return (
    <Card title={logTitle(status)} actions={<a href={linkTo("log")}>Details</a>}>
      <LogPicture status={status} />
    </Card>
  );
}
