/** A group's jobs by state, and its workers. */
import type { JSX } from "preact";
import { hasEnded } from "../../api/job-states.ts";
import type { GroupInfo, JobInfo, JobState, ListedState, WorkerInfo } from "../../client/index.ts";
import { fromNow, legible, whole } from "../format.ts";
import { PAGE_MESSAGES, REFRESH_MS, useLoaded, usePaging } from "../loading.ts";
import type { GroupName } from "../proposals/group.ts";
import { promote, remove } from "../proposals/job.ts";
import { amendRoute, linkTo } from "../route.ts";
import { RowActions } from "./buttons.tsx";
import { Propose } from "./confirm.tsx";
import { Answer, Card, type Column, Empty, ErrorGist, Pager, Table } from "./layout.tsx";

/** Dead jobs have a list of their own. */
const TABS = ["waiting", "leased", "retrying", "delayed"] as const satisfies readonly ListedState[];
const TONES: Partial<Record<JobState, string>> = {
  done: "good",
  retrying: "warn",
  expired: "warn",
  dead: "bad",
};

export function StateBadge({ state }: { state: JobState }): JSX.Element {
  return <span class={`badge capital ${TONES[state] ?? ""}`}>{state}</span>;
}

export function linkToJob({ topic, name }: GroupName, job: string): string {
  return linkTo("groups", { topic, group: name, job });
}

/** What can be done with a job that has not ended. */
export function JobActions({ group, job }: { group: GroupName; job: JobInfo }): JSX.Element {
  return (
    <>
      {(job.state === "delayed" || job.state === "retrying") && (
        <Propose to={promote(group, job.id)}>Promote</Propose>
      )}
      {!hasEnded(job.state) && <Propose to={remove(group, job.id)}>Remove</Propose>}
    </>
  );
}

export function Jobs({ group, state }: { group: GroupInfo; state: string | undefined }): JSX.Element {
  const shown = TABS.find((tab) => tab === state) ?? "waiting";
  const tabs = TABS.map((tab) => (
    <button
      key={tab}
      type="button"
      class="tab capital"
      aria-pressed={tab === shown}
      onClick={() => amendRoute({ state: tab })}
    >
      {tab}
    </button>
  ));
  return (
    <Card title="Jobs" actions={tabs}>
      <JobPages key={shown} group={group} state={shown} />
    </Card>
  );
}

function JobPages({ group, state }: { group: GroupInfo; state: ListedState }): JSX.Element {
  const paging = usePaging<string>();
  const page = useLoaded(
    (mq) => mq.listJobs(group.topic, group.name, { state, cursor: paging.cursor, limit: PAGE_MESSAGES }),
    [paging.cursor],
    REFRESH_MS,
  );
  const columns: Column<JobInfo>[] = [
    {
      title: "Job",
      kind: "fill",
      cell: ({ id, lastError }) => (
        <>
          <a href={linkToJob(group, id)}>
            <code>{legible(id)}</code>
          </a>
          {lastError !== undefined && <ErrorGist text={lastError} />}
        </>
      ),
    },
    { title: "Attempts", kind: "wide number", cell: ({ attempt }) => attempt },
    state === "leased"
      ? { title: "Worker", kind: "wide short", cell: ({ worker }) => legible(worker ?? "–") }
      : { title: "Due", kind: "wide number muted", cell: ({ dueAt }) => (dueAt ? fromNow(dueAt) : "–") },
    {
      title: "Actions",
      kind: "number",
      cell: (job) => (
        <RowActions>
          <JobActions group={group} job={job} />
        </RowActions>
      ),
    },
  ];
  const isWhole = paging.isFirst && page.value?.cursor === undefined;
  const empty = <Empty title={isWhole ? `No job is ${state}` : "None on this page"} />;
  return (
    <>
      <Answer of={page}>
        {({ jobs }) => <Table columns={columns} rows={jobs} keyOf={({ id }) => id} empty={empty} />}
      </Answer>
      <Pager paging={paging} page={page} next={page.value?.cursor} />
    </>
  );
}

const WORKER_COLUMNS: readonly Column<WorkerInfo>[] = [
  { title: "Worker", kind: "fill", cell: ({ name }) => legible(name) },
  { title: "Jobs", kind: "number", cell: ({ leased }) => whole(leased) },
  { title: "Last seen", kind: "number muted", cell: ({ lastSeenAt }) => fromNow(lastSeenAt) },
];

export function Workers({ group }: { group: GroupName }): JSX.Element {
  const workers = useLoaded((mq) => mq.workers(group.topic, group.name), [], REFRESH_MS);
  const empty = <Empty title="No worker in the last minute">Only those that give a name are listed.</Empty>;
  return (
    <Card title="Workers">
      <Answer of={workers}>
        {(rows) => <Table columns={WORKER_COLUMNS} rows={rows} keyOf={({ name }) => name} empty={empty} />}
      </Answer>
    </Card>
  );
}
