import type { ComponentChildren, JSX } from "preact";
import type { Found, Keelmq, Message } from "../../client/index.ts";
import { formatSize } from "../../runtime/units.ts";
import { fromNow, legible, localTime, whole } from "../format.ts";
import { PAGE_MESSAGES, useLoaded, usePaging } from "../loading.ts";
import { Answer, type Column, Empty, Pager, Table } from "./layout.tsx";
import { Preview } from "./message-dialog.tsx";

const COLUMNS: readonly Column<Message>[] = [
  {
    title: "Stored",
    kind: "muted",
    cell: ({ storedAt }) => (
      <>
        <span class="wide">{localTime(storedAt).slice(0, 11)}</span>
        {localTime(storedAt).slice(11, 19)}
      </>
    ),
  },
  {
    title: "Body",
    kind: "fill",
    cell: (message) => (
      <>
        <Preview message={message} />
        <div class="narrow muted">{legible(message.keys.join(" "))}</div>
        {message.offset < 0 && message.dueAt !== undefined && (
          <div class="muted">Due {fromNow(message.dueAt)}</div>
        )}
      </>
    ),
  },
  { title: "Keys", kind: "wide short", cell: ({ keys }) => legible(keys.join(" ")) },
  { title: "Tag", kind: "wide short", cell: ({ tag }) => tag && <span class="badge">{legible(tag)}</span> },
  { title: "Queue", kind: "wide number", cell: ({ queue }) => queue },
  { title: "Offset", kind: "wide number", cell: ({ offset }) => (offset < 0 ? "delayed" : whole(offset)) },
  { title: "Size", kind: "wide number muted", cell: ({ body }) => formatSize(body.length) },
];

export function keyOf({ queue, offset, id }: Message): string {
  return `${queue} ${offset} ${id}`;
}

export function MessageTable({ of, empty }: { of: Found; empty: ComponentChildren }): JSX.Element {
  return <Table columns={COLUMNS} rows={of.messages} keyOf={keyOf} empty={empty} />;
}

interface MessagePagesProps {
  readonly empty: ComponentChildren;
  /** Without it, a page stands still. */
  readonly everyMs?: number;
  load(mq: Keelmq, page: { cursor: string | undefined; limit: number }): Promise<Found>;
}

export function MessagePages({ load, everyMs, empty }: MessagePagesProps): JSX.Element {
  const paging = usePaging<string>();
  const { cursor } = paging;
  const page = useLoaded((mq) => load(mq, { cursor, limit: PAGE_MESSAGES }), [cursor], everyMs);
  const isWhole = paging.isFirst && page.value?.cursor === undefined;
  return (
    <>
      <Answer of={page}>
        {(found) => <MessageTable of={found} empty={isWhole ? empty : <Empty title="None on this page" />} />}
      </Answer>
      <Pager paging={paging} page={page} next={page.value?.cursor} />
    </>
  );
}
