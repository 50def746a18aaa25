/** Pages through a topic backwards, which the API has no call for. */
import type { Keelmq, Message, QueueInfo } from "../client/index.ts";

export const PAGE_MESSAGES = 25;

/** For each queue, the offset that a page ends before. */
export type Ends = Readonly<Record<number, number>>;

export interface NewestPage {
  /** Newest first. */
  readonly messages: readonly Message[];
  readonly older: Ends | undefined;
}

export async function newestPage(
  mq: Keelmq,
  topic: string,
  queues: readonly QueueInfo[],
  before: Ends = {},
): Promise<NewestPage> {
  const endOf = ({ queue, maxOffset }: QueueInfo): number => before[queue] ?? maxOffset;
  const tails = await Promise.all(queues.map((queue) => tailOf(mq, topic, queue, endOf(queue))));
  const messages = tails
    .flatMap((tail) => tail.messages)
    .sort((a, b) => b.storedAt - a.storedAt || b.offset - a.offset)
    .slice(0, PAGE_MESSAGES);
  const older: Record<number, number> = {};
  for (const { queue, start, messages: read } of tails) {
    // The next page starts at the newest message that this one had no room for.
    const left = read.findLast((message) => !messages.includes(message));
    older[queue] = left ? left.offset + 1 : start;
  }
  const hasOlder = queues.some(({ queue, minOffset }) => (older[queue] as number) > minOffset);
  return { messages, older: hasOlder ? older : undefined };
}

async function tailOf(
  mq: Keelmq,
  topic: string,
  { queue, minOffset }: QueueInfo,
  end: number,
): Promise<{ queue: number; start: number; messages: Message[] }> {
  let limit = Math.min(PAGE_MESSAGES, end - minOffset);
  while (limit > 0) {
    const start = end - limit;
    const { messages, nextOffset } = await mq.read(topic, { queue, offset: start, limit });
    if (nextOffset >= end) return { queue, start, messages: messages.filter(({ offset }) => offset < end) };
    // Large bodies filled the page before the newest was reached, so ask for as many as fitted.
    limit = nextOffset - start;
  }
  return { queue, start: end, messages: [] };
}
