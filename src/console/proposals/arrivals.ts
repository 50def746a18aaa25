/** The broker can hold a change to a count. But on a busy topic the same count can be of other messages. */
import { totalOf } from "../../api/topic-watch.ts";
import type { Keelmq } from "../../client/index.ts";
import { BrokerError } from "../../runtime/errors.ts";

export function arrivedSince(): BrokerError {
  return new BrokerError("more_than_expected", { problem: "Messages have arrived since they were counted" });
}

/** Gives a function that throws if the topic has had a message since this call. */
export async function watchArrivals(mq: Keelmq, topic: string): Promise<() => Promise<void>> {
  const before = totalOf(await mq.topic(topic));
  return async () => {
    if (totalOf(await mq.topic(topic)) !== before) throw arrivedSince();
  };
}
