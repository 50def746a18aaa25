import type { JSX } from "preact";
import { counted } from "../format.ts";
import { REFRESH_MS, useLoaded } from "../loading.ts";
import { Heading, Problem } from "../parts/layout.tsx";
import { GroupList, messagesKept, TopicList } from "../parts/lists.tsx";
import { MessageBrowser } from "../parts/message-browser.tsx";
import type { ViewProps } from "./view.ts";

export function Topics({ params, statusHistory }: ViewProps): JSX.Element {
  if (params.topic !== undefined) return <Topic name={params.topic} />;
  return (
    <>
      <Heading
        title="Topics"
        note={statusHistory.value && counted(statusHistory.value.status.topics, "topic")}
      />
      <TopicList />
    </>
  );
}

function Topic({ name }: { name: string }): JSX.Element {
  const { value: topic, error } = useLoaded((mq) => mq.topic(name), [], REFRESH_MS);
  const note =
    topic && `${counted(messagesKept(topic), "message")} in ${counted(topic.queues.length, "queue")}`;
  return (
    <>
      <Heading title={name} note={note} />
      <Problem error={error} />
      {topic && <GroupList topic={name} />}
      {topic && <MessageBrowser topic={topic} />}
    </>
  );
}
