import type { JSX } from "preact";
import type { DeadLetter, GroupInfo } from "../../client/index.ts";
import { counted, fromNow } from "../format.ts";
import { PAGE_MESSAGES, REFRESH_MS, useAction, useLoaded, usePaging } from "../loading.ts";
import { discard, redrive, redriveNow } from "../proposals/dead-letters.ts";
import { useSession } from "../session.ts";
import { ActButton, RowActions } from "./buttons.tsx";
import { Propose } from "./confirm.tsx";
import { Answer, Card, type Column, Empty, ErrorGist, Pager, Problem, Table } from "./layout.tsx";
import { Preview } from "./message-dialog.tsx";
import { keyOf } from "./message-table.tsx";

export function DeadLetters({ group }: { group: GroupInfo }): JSX.Element {
  const { changed } = useSession();
  const paging = usePaging<string>();
  const action = useAction();
  const page = useLoaded(
    (mq) => mq.dead(group.topic, group.name, { cursor: paging.cursor, limit: PAGE_MESSAGES }),
    [paging.cursor],
    REFRESH_MS,
  );
  const redriveOne = (id: string): Promise<void> =>
    action.run(async (mq) => changed(await redriveNow(mq, group, [id])));

  const columns: Column<DeadLetter>[] = [
    {
      title: "Message and last error",
      kind: "fill",
      cell: (letter) => (
        <>
          <Preview message={letter} failure={letter} />
          <ErrorGist text={letter.lastError ?? "No error was given"} />
        </>
      ),
    },
    { title: "Attempts", kind: "wide number", cell: ({ attempts }) => attempts },
    { title: "Died", kind: "wide number muted", cell: ({ deadAt }) => fromNow(deadAt) },
    {
      title: "Actions",
      kind: "number",
      cell: ({ id }) => (
        <RowActions isBusy={action.isBusy}>
          <ActButton onAct={() => redriveOne(id)}>Redrive</ActButton>
          <Propose to={discard(group, id)}>Discard</Propose>
        </RowActions>
      ),
    },
  ];
  const forAll = group.dead > 0 && (
    <>
      <Propose to={redrive(group)}>Redrive all</Propose>
      <Propose to={discard(group)}>Discard all</Propose>
    </>
  );
  const empty = (
    <Empty title={paging.isFirst ? "No dead letters" : "No more dead letters"}>
      A message lands here after {counted(group.maxAttempts, "failed attempt")}, or when a worker gives up on
      it.
    </Empty>
  );
  return (
    <Card title="Dead letters" actions={forAll}>
      <Problem error={action.error} />
      <Answer of={page}>
        {({ messages }) => <Table columns={columns} rows={messages} keyOf={keyOf} empty={empty} />}
      </Answer>
      <Pager paging={paging} page={page} next={page.value?.cursor} />
    </Card>
  );
}
