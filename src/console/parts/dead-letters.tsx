import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { DeadLetter, DeadSelection, GroupInfo } from "../../client/index.ts";
import { counted, fromNow, legible } from "../format.ts";
import { PAGE_MESSAGES, useAction, useLoaded, usePaging } from "../loading.ts";
import { useSession } from "../session.ts";
import { Confirm, type Proposal } from "./forms.tsx";
import { Card, type Column, Empty, Pager, Problem, Table } from "./layout.tsx";
import { MessageDialog, Preview } from "./message.tsx";

function described(group: GroupInfo, { ids }: DeadSelection): string {
  return ids ? "This dead letter" : `Every dead letter (${group.dead} now)`;
}

function redrive(group: GroupInfo, selection: DeadSelection): Proposal {
  return {
    title: "Redrive",
    effect: `${described(group, selection)} will be delivered to ${group.name} again, from attempt 1.`,
    verb: "Redrive",
    make: async (mq) =>
      `Redrove ${counted((await mq.redrive(group.topic, group.name, selection)).redriven, "message")}`,
  };
}

function discard(group: GroupInfo, selection: DeadSelection): Proposal {
  return {
    title: "Discard",
    effect: `${described(group, selection)} will be dropped from ${group.name}. This cannot be undone.`,
    verb: "Discard",
    destroys: true,
    make: async (mq) =>
      `Discarded ${counted((await mq.discard(group.topic, group.name, selection)).discarded, "message")}`,
  };
}

export function DeadLetters({ group }: { group: GroupInfo }): JSX.Element {
  const { changed } = useSession();
  const paging = usePaging<string>();
  const action = useAction();
  const [opened, setOpened] = useState<DeadLetter | undefined>(undefined);
  const [proposal, propose] = useState<Proposal | undefined>(undefined);
  const { value, error } = useLoaded(
    (mq) => mq.dead(group.topic, group.name, { cursor: paging.cursor, limit: PAGE_MESSAGES }),
    [paging.cursor, group.dead],
  );
  const redriveOne = (id: string): Promise<void> =>
    action.run(async (mq) => changed(await redrive(group, { ids: [id] }).make(mq)));

  const columns: Column<DeadLetter>[] = [
    {
      title: "Message and last error",
      kind: "fill",
      cell: (letter) => (
        <>
          <Preview message={letter} onOpen={() => setOpened(letter)} />
          <div class="last-error">{legible(letter.lastError ?? "No error was given")}</div>
        </>
      ),
    },
    { title: "Attempts", kind: "wide number", cell: ({ attempts }) => attempts },
    { title: "Died", kind: "wide number muted", cell: ({ deadAt }) => fromNow(deadAt) },
    {
      title: "Actions",
      kind: "number",
      cell: ({ id }) => (
        <div class="row-actions">
          <button type="button" onClick={() => redriveOne(id)}>
            Redrive
          </button>
          <button type="button" onClick={() => propose(discard(group, { ids: [id] }))}>
            Discard
          </button>
        </div>
      ),
    },
  ];
  const forAll = group.dead > 0 && (
    <>
      <button type="button" onClick={() => propose(redrive(group, {}))}>
        Redrive all
      </button>
      <button type="button" onClick={() => propose(discard(group, {}))}>
        Discard all
      </button>
    </>
  );
  return (
    <Card title="Dead letters" actions={forAll}>
      <Problem error={action.error ?? error} />
      {value?.messages.length === 0 && (
        <Empty title={paging.isFirst ? "No dead letters" : "No more dead letters"}>
          A message lands here after {counted(group.maxAttempts, "failed attempt")}, or when a worker gives up
          on it.
        </Empty>
      )}
      {!!value?.messages.length && (
        <Table
          columns={columns}
          rows={value.messages}
          keyOf={(row) => `${row.queue} ${row.offset} ${row.id}`}
        />
      )}
      <Pager paging={paging} next={value?.cursor} />
      {opened && <MessageDialog message={opened} onClose={() => setOpened(undefined)} />}
      {proposal && <Confirm proposal={proposal} onClose={() => propose(undefined)} />}
    </Card>
  );
}
