import { once } from "node:events";
import { until } from "../../support/server.ts";

export const numbered = (count) => Array.from({ length: count }, (_, body) => ({ body }));
export const aborted = (signal) => (signal.aborted ? Promise.resolve() : once(signal, "abort"));

/** Waits until the group "g" of the topic "t" has these counts. */
export function untilGroup(mq, counts) {
  return until(async () => {
    const info = (await mq.groups()).find(({ topic, name }) => topic === "t" && name === "g");
    return info && Object.entries(counts).every(([name, count]) => info[name] === count);
  });
}
