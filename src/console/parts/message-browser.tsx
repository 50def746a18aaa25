import type { JSX } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { TopicInfo } from "../../client/index.ts";
import { localTime } from "../format.ts";
import { type Params, useAsk } from "../route.ts";
import { Field, submitted } from "./forms.tsx";
import { Card, Empty, Problem } from "./layout.tsx";
import { MessagePages } from "./message-table.tsx";
import { NewestMessages } from "./newest-messages.tsx";

/** A time is in the URL in UTC, so that a link means the same in every zone. */
function inUrl(local: string | undefined, extraMs = 0): string | undefined {
  return local && new Date(new Date(local).getTime() + extraMs).toJSON();
}

function inField(time: string | undefined): string {
  const timeMs = Date.parse(time ?? "");
  return Number.isNaN(timeMs) ? "" : localTime(timeMs).slice(0, 19).replace(" ", "T");
}

/** A topic's newest messages, live if wanted, or those that match the URL's key, order key and times. */
export function MessageBrowser({ topic, params }: { topic: TopicInfo; params: Params }): JSX.Element {
  const { key, orderKey, since, until } = params;
  const search = key || orderKey || since || until ? { key, orderKey, since, until } : undefined;
  const question = JSON.stringify(search);
  const ask = useAsk();
  const [isLive, setLive] = useState(false);
  const [isUnfolded, setUnfolded] = useState(false);
  const form = useRef<HTMLFormElement>(null);
  useLayoutEffect(() => form.current?.reset(), [question]);

  const find = submitted((values) =>
    ask("topics", {
      topic: topic.name,
      key: values.key?.trim(),
      orderKey: values.orderKey,
      since: inUrl(values.since),
      // The field holds whole seconds, and means all of the last one.
      until: inUrl(values.until, 999),
    }),
  );
  const controls = !search && (
    <>
      <button
        type="button"
        class="narrow"
        aria-expanded={isUnfolded}
        onClick={() => setUnfolded(!isUnfolded)}
      >
        Filter
      </button>
      <button type="button" class="toggle" aria-pressed={isLive} onClick={() => setLive(!isLive)}>
        Live tail
      </button>
    </>
  );
  return (
    <Card title={search ? "Matching messages, oldest first" : "Newest messages"} actions={controls}>
      <form ref={form} class={search || isUnfolded ? "search" : "search wide"} onSubmit={find}>
        <Field label="Key" name="key" defaultValue={key ?? ""} />
        <Field label="Order key" name="orderKey" defaultValue={orderKey ?? ""} />
        <Field label="From" name="since" type="datetime-local" step={1} defaultValue={inField(since)} />
        <Field label="Until" name="until" type="datetime-local" step={1} defaultValue={inField(until)} />
        <div class="actions">
          <button type="submit">Search</button>
          {search && (
            <button type="button" onClick={() => ask("topics", { topic: topic.name })}>
              Clear
            </button>
          )}
        </div>
      </form>
      {!search ? (
        <NewestMessages topic={topic} isLive={isLive} />
      ) : Date.parse(until ?? "") < Date.parse(since ?? "") ? (
        <Problem error="Until is earlier than From; swap them" />
      ) : (
        <MessagePages
          key={question}
          load={(mq, page) => mq.find(topic.name, { ...search, ...page })}
          empty={<Empty title="No message matches">A key must match exactly.</Empty>}
        />
      )}
    </Card>
  );
}
