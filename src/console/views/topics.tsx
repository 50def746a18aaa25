import type { JSX } from "preact";
import type { TopicInfo } from "../../client/index.ts";
import { formatSize } from "../../runtime/units.ts";
import { counted, whole } from "../format.ts";
import { REFRESH_MS, useLoaded } from "../loading.ts";
import { Heading, Problem } from "../parts/layout.tsx";
import { GroupList, policyOf, TopicList } from "../parts/lists.tsx";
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
  return (
    <>
      <Heading title={name} note={topic && summaryOf(topic)} />
      <Problem error={error} />
      {topic && <GroupList topic={name} />}
      {topic && <MessageBrowser topic={topic} />}
    </>
  );
}

function summaryOf(topic: TopicInfo): string {
  return [
    `${counted(topic.messages, "message")} in ${counted(topic.queues.length, "queue")}`,
    formatSize(topic.bytes),
    topic.delayed > 0 && `${whole(topic.delayed)} delayed`,
    policyOf(topic),
  ]
    .filter(Boolean)
    .join(" · ");
}
