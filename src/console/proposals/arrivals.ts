/** The broker can hold a change to a count. But on a busy topic the same count can be of other messages. */
import type { Keelmq, TopicInfo } from "../../client/index.ts";
import { BrokerError } from "../../runtime/errors.ts";

/** How many messages have ever joined the topic's queues. */
export function sentCount({ queues }: TopicInfo): number {
  return queues.reduce((sum, { maxOffset }) => sum + maxOffset, 0);
}

export function arrivedSince(): BrokerError {
  return new BrokerError("more_than_expected", { problem: "Messages have arrived since they were counted" });
}

/** Gives a function that throws if the topic has had a message since this call. */
export async function watchArrivals(mq: Keelmq, topic: string): Promise<() => Promise<void>> {
  const before = sentCount(await mq.topic(topic));
  return async () => {
    if (sentCount(await mq.topic(topic)) !== before) throw arrivedSince();
  };
}
