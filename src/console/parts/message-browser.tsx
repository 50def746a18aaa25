import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { FindOptions, Found, Message, TopicInfo } from "../../client/index.ts";
import { formatSize } from "../../runtime/units.ts";
import { legible, localTime, whole } from "../format.ts";
import { PAGE_MESSAGES, useLoaded, usePaging } from "../loading.ts";
import { FirstSend } from "./first-steps.tsx";
import { Field, submitted } from "./forms.tsx";
import { Card, type Column, Empty, Pager, Problem, Table } from "./layout.tsx";
import { MessageDialog, Preview } from "./message.tsx";

const TAIL_MS = 500;

/** A topic's newest messages, live if wanted, or those that match a key, an order key and a time. */
export function MessageBrowser({ topic }: { topic: TopicInfo }): JSX.Element {
  const [search, setSearch] = useState<FindOptions | undefined>(undefined);
  const [isLive, setLive] = useState(false);

  const find = submitted(({ key, orderKey, since, until }) => {
    const options = {
      key: key?.trim(),
      orderKey,
      since: since && new Date(since).getTime(),
      // The field holds whole seconds, and means all of the last one.
      until: until && new Date(until).getTime() + 999,
    };
    setSearch(key || orderKey || since || until ? options : undefined);
  });
  const controls = !search && (
    <button type="button" class="toggle" aria-pressed={isLive} onClick={() => setLive(!isLive)}>
      Live tail
    </button>
  );
  return (
    <Card title={search ? "Matching messages, oldest first" : "Newest messages"} actions={controls}>
      <form class="search" onSubmit={find} onReset={() => setSearch(undefined)}>
        <Field label="Key" name="key" />
        <Field label="Order key" name="orderKey" />
        <Field label="From" name="since" type="datetime-local" step={1} />
        <Field label="Until" name="until" type="datetime-local" step={1} />
        <div class="actions">
          <button type="submit">Search</button>
          {search && <button type="reset">Clear</button>}
        </div>
      </form>
      {search ? (
        <Matches key={JSON.stringify(search)} topic={topic.name} search={search} />
      ) : (
        <Newest key={String(isLive)} topic={topic.name} isLive={isLive} />
      )}
    </Card>
  );
}

function Matches({ topic, search }: { topic: string; search: FindOptions }): JSX.Element {
  const paging = usePaging<string>();
  const { cursor } = paging;
  const { value, error } = useLoaded(
    (mq) => mq.find(topic, { ...search, cursor, limit: PAGE_MESSAGES }),
    [cursor],
  );
  return (
    <>
      <Problem error={error} />
      {value?.messages.length === 0 && <Empty title="No message matches">A key must match exactly.</Empty>}
      <MessageTable messages={value?.messages} />
      <Pager paging={paging} next={value?.cursor} />
    </>
  );
}

/** The tail asks for the newest page and not for every message, so it keeps up with any rate. */
function Newest({ topic, isLive }: { topic: string; isLive: boolean }): JSX.Element {
  const paging = usePaging<string>();
  const [hasShownAny, setShownAny] = useState(false);
  const { value, error } = useLoaded<Found & { extent: string }>(
    async (mq, previous) => {
      // Bodies can be large, so they are fetched again only if the topic has changed.
      const extent = JSON.stringify(await mq.topic(topic));
      if (previous?.extent === extent) return previous;
      const page = await mq.find(topic, { order: "newest", cursor: paging.cursor, limit: PAGE_MESSAGES });
      if (page.messages.length > 0) setShownAny(true);
      return { ...page, extent };
    },
    [paging.cursor],
    isLive || !hasShownAny ? TAIL_MS : undefined,
  );
  const isEmpty = value?.messages.length === 0;
  return (
    <>
      <Problem error={error} />
      {isEmpty && paging.isFirst && <FirstSend topic={topic} />}
      <MessageTable messages={value?.messages} />
      {!isLive && <Pager paging={paging} next={value?.cursor} labels={["Newer", "Older"]} />}
    </>
  );
}

function MessageTable({ messages = [] }: { messages: readonly Message[] | undefined }): JSX.Element {
  const [opened, setOpened] = useState<Message | undefined>(undefined);
  const columns: Column<Message>[] = [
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
    { title: "Body", kind: "fill", cell: (row) => <Preview message={row} onOpen={() => setOpened(row)} /> },
    { title: "Keys", kind: "wide short", cell: ({ keys }) => legible(keys.join(" ")) },
    { title: "Tag", kind: "wide short", cell: ({ tag }) => tag && <span class="badge">{legible(tag)}</span> },
    { title: "Queue", kind: "wide number", cell: ({ queue }) => queue },
    { title: "Offset", kind: "wide number", cell: ({ offset }) => (offset < 0 ? "delayed" : whole(offset)) },
    { title: "Size", kind: "wide number muted", cell: ({ body }) => formatSize(body.length) },
  ];
  return (
    <>
      {messages.length > 0 && (
        <Table columns={columns} rows={messages} keyOf={(row) => `${row.queue} ${row.offset} ${row.id}`} />
      )}
      {opened && <MessageDialog message={opened} onClose={() => setOpened(undefined)} />}
    </>
  );
}
