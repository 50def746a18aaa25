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
  const messages: Message[] = [];
  // A merge and not a sort: each queue keeps its order whatever the times are, so pages never overlap.
  while (messages.length < PAGE_MESSAGES) {
    const [newest] = tails.flatMap((tail) => tail.messages.slice(-1)).sort(newestFirst);
    if (!newest) break;
    messages.push(newest);
    tails.find(({ queue }) => queue === newest.queue)?.messages.pop();
  }
  const older: Record<number, number> = {};
  for (const { queue, start, messages: left } of tails) older[queue] = (left.at(-1)?.offset ?? start - 1) + 1;
  const hasOlder = queues.some(({ queue, minOffset }) => (older[queue] as number) > minOffset);
  return { messages, older: hasOlder ? older : undefined };
}

/** A batch shares one time, and goes to the queues in turn. */
function newestFirst(a: Message, b: Message): number {
  return b.storedAt - a.storedAt || b.offset - a.offset || b.queue - a.queue;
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
