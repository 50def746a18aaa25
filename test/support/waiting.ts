/** Conditions to wait for, where a sleep would only guess how long they take. */
import { LongPolls } from "../../src/broker/reading/long-polls.ts";
import { until } from "./server.ts";

// No status shows a long poll, so they are counted where they wait. That covers every broker in this process,
// whether a call reached it directly, over a socket or through another member of a cluster.
const polls = new Set<{ topic: string }>();
const { wait } = LongPolls.prototype;
LongPolls.prototype.wait = function (topic, ...rest) {
  const poll = { topic };
  polls.add(poll);
  const woken = wait.call(this, topic, ...rest);
  woken.then(() => polls.delete(poll));
  return woken;
};

/** How many reads, receives and pulls are waiting in the brokers of this process. */
export const waitingPolls = () => polls.size;

/** Resolves once a long poll has found nothing in the topic, and waits for more. */
export const untilPollWaits = (topic) => until(() => [...polls].some((poll) => poll.topic === topic));

/** Resolves once a message that is sent would be stored later than this time. */
export const untilTimePasses = (timeMs) => until(() => Date.now() > timeMs);
