import type { JSX } from "preact";
import type { TopicInfo } from "../../client/index.ts";
import { formatSize } from "../../runtime/units.ts";
import { counted, joined, whole } from "../format.ts";
import { REFRESH_MS, useLoaded } from "../loading.ts";
import { Propose } from "../parts/confirm.tsx";
import { Answer, Card, Empty, Heading } from "../parts/layout.tsx";
import { GroupList, policyOf, TopicList } from "../parts/lists.tsx";
import { MessageBrowser } from "../parts/message-browser.tsx";
import { MessagePages } from "../parts/message-table.tsx";
import { editPolicy, eraseByKey, purge } from "../proposals/topic.ts";
import type { Params } from "../route.ts";
import type { ViewProps } from "./view.ts";

export function Topics({ params, statusHistory }: ViewProps): JSX.Element {
  if (params.topic !== undefined) return <Topic name={params.topic} params={params} />;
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

function Topic({ name, params }: { name: string; params: Params }): JSX.Element {
  const loaded = useLoaded((mq) => mq.topic(name), [], REFRESH_MS);
  return (
    <>
      <Heading title={name} note={loaded.value && summaryOf(loaded.value)}>
        {loaded.value && (
          <>
            <Propose to={editPolicy(loaded.value)}>Edit policy</Propose>
            <Propose to={eraseByKey(name)}>Erase by key</Propose>
            <Propose to={purge(name)}>Purge</Propose>
          </>
        )}
      </Heading>
      <Answer of={loaded}>
        {(topic) => (
          <>
            <div class="last-on-phone">
              <GroupList topic={name} />
            </div>
            <MessageBrowser topic={topic} params={params} />
            {topic.delayed > 0 && (
              <Card title="Delayed messages, soonest first">
                <MessagePages
                  load={(mq, page) => mq.delayed(name, page)}
                  everyMs={REFRESH_MS}
                  empty={<Empty title="None is left" />}
                />
              </Card>
            )}
          </>
        )}
      </Answer>
    </>
  );
}

function summaryOf(topic: TopicInfo): string {
  return joined(" · ", [
    `${counted(topic.messages, "message")} in ${counted(topic.queues.length, "queue")}`,
    formatSize(topic.bytes),
    topic.delayed > 0 && `${whole(topic.delayed)} delayed`,
    policyOf(topic),
  ]);
}
