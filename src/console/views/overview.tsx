import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { GroupInfo, Status } from "../../client/index.ts";
import { hasCode } from "../../runtime/errors.ts";
import { formatSize } from "../../runtime/units.ts";
import { compact, counted, joined, span, whole } from "../format.ts";
import { Chart, type Measure } from "../parts/chart.tsx";
import { FirstReceive, FirstSend } from "../parts/first-steps.tsx";
import { Answer, Card, Heading } from "../parts/layout.tsx";
import { GROUP_COLUMNS, GroupList, pathOf, TopicList } from "../parts/lists.tsx";
import { LogPicture, logTitle } from "../parts/log-picture.tsx";
import { Ranking } from "../parts/ranking.tsx";
import { linkTo } from "../route.ts";
import type { Sample } from "../status-history.ts";
import type { ViewProps } from "./view.ts";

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

export function Overview({ statusHistory }: ViewProps): JSX.Element {
  const { value, error } = statusHistory;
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
      <Answer of={statusHistory}>
        {({ status, samples }) => {
          const isNew = status.topics === 0 && !status.missingShards;
          return (
            <>
              {isNew && (
                <div class="card">
                  <FirstSend />
                </div>
              )}
              <Charts samples={samples} />
              <LogCard status={status} />
              {!isNew && <WorstGroups totals={status.groups} />}
            </>
          );
        }}
      </Answer>
    </>
  );
}

function summaryOf({ topics, groups, held, disk, flush, startedAt, missingShards }: Status): string {
  return joined(" · ", [
    missingShards && "Partial",
    counted(topics, "topic"),
    counted(groups.count, "group"),
    `${whole(held.delayed)} delayed`,
    `${formatSize(disk.freeBytes)} free`,
    `${flush} flush`,
    `up ${span(Math.max(0, Date.now() - startedAt))}`,
  ]);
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

/** How much of each kind of trouble a group has, the gravest kind first. */
const TROUBLES: readonly ((group: GroupInfo) => number)[] = [
  ({ atRisk, lag }) => (atRisk ? lag : 0),
  ({ paused, lag }) => (paused ? lag : 0),
  ({ dead }) => dead,
  ({ expired }) => expired,
  ({ lag }) => lag,
];

/** The kinds of trouble take turns, so that many groups with a little of one cannot hide a group with much of another. */
function worstOf(groups: readonly GroupInfo[]): GroupInfo[] {
  const rankings = TROUBLES.map((of) =>
    groups.filter((group) => of(group) > 0).sort((a, b) => of(b) - of(a)),
  );
  const inTurns = Array.from({ length: SHOWN_GROUPS }, (_, place) =>
    rankings.flatMap((ranking) => ranking[place] ?? []),
  );
  return [...new Set([...inTurns.flat(), ...groups])].slice(0, SHOWN_GROUPS);
}

function WorstGroups({ totals }: { totals: Status["groups"] }): JSX.Element {
  const actions = (
    <>
      {totals.atRisk > 0 && (
        <span class="badge bad">{counted(totals.atRisk, "group")} at risk of expiry</span>
      )}
      {totals.dead > 0 && <span class="badge bad">{counted(totals.dead, "dead letter")}</span>}
      {totals.expired > 0 && <span class="badge warn">{whole(totals.expired)} expired unsettled</span>}
      <a href={linkTo("groups")}>All groups</a>
    </>
  );
  return (
    <Card title="Groups to watch" actions={actions}>
      <Ranking<GroupInfo>
        noun="group"
        total={totals.count}
        columns={GROUP_COLUMNS}
        empty={<FirstReceive />}
        list={(mq, page) => mq.groups(undefined, page)}
        nameOf={pathOf}
        choose={worstOf}
      />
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
