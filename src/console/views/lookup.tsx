import type { JSX } from "preact";
import type { GroupInfo, JobInfo } from "../../client/index.ts";
import { REFRESH_MS, useLoaded, usePaging } from "../loading.ts";
import { Field, submitted } from "../parts/forms.tsx";
import { linkToJob, StateBadge } from "../parts/jobs.tsx";
import { Answer, Card, type Column, Empty, Heading, Pager, Table } from "../parts/layout.tsx";
import { pathOf } from "../parts/lists.tsx";
import { MessageDetails } from "../parts/message.tsx";
import { linkTo, useAsk } from "../route.ts";
import type { ViewProps } from "./view.ts";

const PAGE_GROUPS = 10;
/** A message can be large, and changes only by falling due, expiring or being erased. */
const MESSAGE_REFRESH_MS = 10_000;

const OUTCOME_COLUMNS: readonly Column<{ group: GroupInfo; job: JobInfo }>[] = [
  {
    title: "Group",
    kind: "fill",
    cell: ({ group, job }) => <a href={linkToJob(group, job.id)}>{group.name}</a>,
  },
  { title: "State", cell: ({ job }) => <StateBadge state={job.state} /> },
  { title: "Attempts", kind: "number", cell: ({ job }) => job.attempt },
];

export function Lookup({ params }: ViewProps): JSX.Element {
  const ask = useAsk();
  const note = (
    <>
      To search by key or time, open a <a href={linkTo("topics")}>topic</a>.
    </>
  );
  return (
    <>
      <Heading title="Find a message" note={note} />
      <form class="card search" onSubmit={submitted(({ id = "" }) => ask("find", { id: id.trim() }))}>
        <Field
          key={params.id}
          label="Message id"
          name="id"
          required
          defaultValue={params.id}
          placeholder="The id that its send returned"
        />
        <button type="submit">Find</button>
      </form>
      {params.id === undefined ? (
        <Empty title="An id is all it takes">It finds a message in any topic, a delayed one too.</Empty>
      ) : (
        <Found key={params.id} id={params.id} />
      )}
    </>
  );
}

function Found({ id }: { id: string }): JSX.Element {
  const found = useLoaded((mq) => mq.get(id), [], MESSAGE_REFRESH_MS);
  return (
    <Answer of={found}>
      {(message) => (
        <>
          <Card title="Message">
            <MessageDetails message={message} />
          </Card>
          <Outcomes topic={message.topic} id={message.id} />
        </>
      )}
    </Answer>
  );
}

/** Each group takes a request, so they come in small pages. */
function Outcomes({ topic, id }: { topic: string; id: string }): JSX.Element {
  const paging = usePaging<string>();
  const outcomes = useLoaded(
    async (mq) => {
      const groups = await mq.groups(topic, { after: paging.cursor, limit: PAGE_GROUPS });
      return Promise.all(groups.map(async (group) => ({ group, job: await mq.job(topic, group.name, id) })));
    },
    [paging.cursor],
    REFRESH_MS,
  );
  const last = outcomes.value?.[PAGE_GROUPS - 1]?.group;
  const empty = <Empty title={paging.isFirst ? "Its topic has no group" : "No more groups"} />;
  return (
    <Card title="What became of it">
      <Answer of={outcomes}>
        {(rows) => (
          <Table columns={OUTCOME_COLUMNS} rows={rows} keyOf={({ group }) => group.name} empty={empty} />
        )}
      </Answer>
      <Pager paging={paging} page={outcomes} next={last && pathOf(last)} />
    </Card>
  );
}
