/** A topic's newest messages, and the pages before them. */
import type { JSX } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { totalOf } from "../../api/topic-watch.ts";
import type { Found, TopicInfo } from "../../client/index.ts";
import { counted } from "../format.ts";
import { type Loaded, PAGE_MESSAGES, useLoaded, usePaging } from "../loading.ts";
import { useSession } from "../session.ts";
import { FirstSend } from "./first-steps.tsx";
import { Answer, Empty, Pager, Warning } from "./layout.tsx";
import { MessageTable } from "./message-table.tsx";

const TAIL_MS = 500;

/** The newest page, and the topic as it was just before. */
interface Head extends Found {
  readonly topic: TopicInfo;
}

/**
 * Unless it is live or empty, the head stands still. The tail asks for the newest page and not for every message,
 * so it keeps up with any rate.
 */
function useHead(name: string, isLive: boolean): Loaded<Head> {
  const live = useRef(isLive);
  live.current = isLive;
  return useLoaded<Head>(
    async (mq, previous) => {
      const standsStill = (): boolean => !live.current && !!previous?.messages.length;
      if (previous && standsStill()) return previous;
      const topic = await mq.topic(name);
      // Bodies can be large, so they are fetched again only if the topic has changed.
      if (previous && JSON.stringify(previous.topic) === JSON.stringify(topic)) return previous;
      const page = await mq.find(name, { order: "newest", limit: PAGE_MESSAGES });
      return previous && standsStill() ? previous : { ...page, topic };
    },
    [],
    TAIL_MS,
  );
}

export function NewestMessages({ topic, isLive }: { topic: TopicInfo; isLive: boolean }): JSX.Element {
  const { reload } = useSession();
  const head = useHead(topic.name, isLive);
  const paging = usePaging<string>();
  // Older pages lead on from one head, so with another they would leave a gap.
  useLayoutEffect(paging.reset, [head.value, isLive]);
  const { cursor } = paging;
  const older = useLoaded<Found | undefined>(
    async (mq) =>
      cursor === undefined
        ? head.value
        : mq.find(topic.name, { order: "newest", cursor, limit: PAGE_MESSAGES }),
    [cursor, head.value?.cursor],
  );
  const page = paging.isFirst ? head : older;
  const news = !isLive && head.value?.messages.length ? newsOf(head.value.topic, topic) : undefined;
  return (
    <>
      {news && (
        <Warning>
          {news}{" "}
          <button type="button" class="link" onClick={reload}>
            Show the newest
          </button>
        </Warning>
      )}
      <Answer<Found | undefined> of={page}>
        {(found) =>
          found && <MessageTable of={found} empty={<NoMessages topic={topic} isFirst={paging.isFirst} />} />
        }
      </Answer>
      {!isLive && <Pager paging={paging} page={page} next={page.value?.cursor} labels={["Newer", "Older"]} />}
    </>
  );
}

function newsOf(then: TopicInfo, now: TopicInfo): string | undefined {
  const arrived = totalOf(now) - totalOf(then);
  if (arrived > 0) return `${counted(arrived, "newer message")} since this list was loaded.`;
  if (arrived === 0 && now.messages < then.messages) return "Messages have gone since this list was loaded.";
  return undefined;
}

function NoMessages({ topic, isFirst }: { topic: TopicInfo; isFirst: boolean }): JSX.Element {
  if (!isFirst) return <Empty title="The older messages have expired or been removed" />;
  if (topic.delayed > 0)
    return <Empty title="No message is due yet">It has {counted(topic.delayed, "delayed message")}.</Empty>;
  if (totalOf(topic) > 0) return <Empty title="Its messages have all expired or been removed" />;
  return <FirstSend topic={topic.name} />;
}
