import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { FindOptions, Message, TopicInfo } from "../../client/index.ts";
import { formatSize } from "../../runtime/units.ts";
import { legible, localTime, whole } from "../format.ts";
import { useLoaded, usePaging } from "../loading.ts";
import { type Ends, type NewestPage, newestPage, PAGE_MESSAGES } from "../newest.ts";
import { FirstSend } from "./first-steps.tsx";
import { Field, submitted } from "./forms.tsx";
import { Card, type Column, Empty, Pager, Problem, Table } from "./layout.tsx";
import { MessageDialog, Preview } from "./message.tsx";

const TAIL_MS = 500;
/** Each queue costs a request, so the newest messages of a topic with more are shown a queue at a time. */
const MOST_MERGED_QUEUES = 16;

/** A topic's newest messages, live if wanted, or those that match a key and a time. */
export function MessageBrowser({ topic }: { topic: TopicInfo }): JSX.Element {
  const [search, setSearch] = useState<FindOptions | undefined>(undefined);
  const [isLive, setLive] = useState(false);
  const [chosenQueue, setQueue] = useState<number | undefined>(undefined);
  const canMerge = topic.queues.length <= MOST_MERGED_QUEUES;
  const queue = chosenQueue ?? (canMerge ? undefined : 0);

  const find = submitted(({ key, since, until }) => {
    const options = {
      key: key?.trim(),
      since: since && new Date(since).getTime(),
      // The field holds whole seconds, and means all of the last one.
      until: until && new Date(until).getTime() + 999,
    };
    setSearch(key || since || until ? options : undefined);
  });
  const controls = !search && (
    <>
      {topic.queues.length > 1 && (
        <select
          aria-label="Queue"
          value={queue ?? ""}
          onChange={({ currentTarget: { value } }) => setQueue(value ? Number(value) : undefined)}
        >
          {canMerge && <option value="">All queues</option>}
          {topic.queues.map((each) => (
            <option key={each.queue} value={each.queue}>
              Queue {each.queue}
            </option>
          ))}
        </select>
      )}
      <button type="button" class="toggle" aria-pressed={isLive} onClick={() => setLive(!isLive)}>
        Live tail
      </button>
    </>
  );
  return (
    <Card title={search ? "Matching messages, oldest first" : "Newest messages"} actions={controls}>
      <form class="search" onSubmit={find} onReset={() => setSearch(undefined)}>
        <Field label="Key" name="key" />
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
        <Newest key={`${queue} ${isLive}`} topic={topic.name} queue={queue} isLive={isLive} />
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

interface NewestProps {
  readonly topic: string;
  readonly queue: number | undefined;
  readonly isLive: boolean;
}

/** The tail asks for the newest page and not for every message, so it keeps up with any rate. */
function Newest({ topic, queue, isLive }: NewestProps): JSX.Element {
  const paging = usePaging<Ends>();
  const [hasShownAny, setShownAny] = useState(false);
  const { value, error } = useLoaded<NewestPage & { extent: string }>(
    async (mq, previous) => {
      const all = (await mq.topic(topic)).queues;
      const queues = queue === undefined ? all : all.slice(queue, queue + 1);
      const extent = JSON.stringify(queues);
      if (previous?.extent === extent) return previous;
      const page = await newestPage(mq, topic, queues, paging.cursor);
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
      {isEmpty && (queue === undefined ? <FirstSend topic={topic} /> : <Empty title="This queue is empty" />)}
      <MessageTable messages={value?.messages} />
      {!isLive && <Pager paging={paging} next={value?.older} labels={["Newer", "Older"]} />}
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
    { title: "Offset", kind: "wide number", cell: ({ offset }) => whole(offset) },
    { title: "Size", kind: "wide number muted", cell: ({ body }) => formatSize(body.length) },
  ];
  return (
    <>
      {messages.length > 0 && (
        <Table columns={columns} rows={messages} keyOf={(row) => `${row.queue} ${row.offset}`} />
      )}
      {opened && <MessageDialog message={opened} onClose={() => setOpened(undefined)} />}
    </>
  );
}
