import { once } from "node:events";
import { test } from "node:test";
import { GroupWorker } from "../../../src/api/worker.ts";
import { connect } from "../../../src/client/index.ts";
import { rig } from "../../support/rig.ts";
import { listenFor, PATIENT, until } from "../../support/server.ts";

export const numbered = (count) => Array.from({ length: count }, (_, body) => ({ body }));
export const aborted = (signal) => (signal.aborted ? Promise.resolve() : once(signal, "abort"));

/** Waits until the group "g" of the topic "t" has these counts. */
export function untilGroup(mq, counts) {
  return until(async () => {
    const info = (await mq.groups()).find(({ topic, name }) => topic === "t" && name === "g");
    return info && Object.entries(counts).every(([name, count]) => info[name] === count);
  });
}

/**
 * Starts a worker of the group "g" of the topic "t" on this clock. `settled` lists the settlements that the
 * broker has answered.
 */
export function startWorker(mq, clock, handler, options) {
  const settled = [];
  const queue = {
    putGroup: (...args) => mq.putGroup(...args),
    group: (...args) => mq.group(...args),
    receive: (...args) => mq.receive(...args),
    async settle(topic, group, settlement) {
      const outcome = await mq.settle(topic, group, settlement);
      settled.push(settlement);
      return outcome;
    },
  };
  const worker = new GroupWorker(queue, clock, "t", "g", handler, options);
  return {
    settled,
    async [Symbol.asyncDispose]() {
      const stopping = worker.stop({ timeout: 0 });
      await clock.advance(0);
      await stopping;
    },
  };
}

/** Like `contract`, on a broker whose leases run out only when the test moves its clock. */
export function contractOnManualClock(name, check) {
  for (const subject of ["open", "connect"]) {
    test(`${subject}: ${name}`, PATIENT, async () => {
      await using parts = new AsyncDisposableStack();
      const { mq, clock } = parts.use(await rig());
      await check(subject === "open" ? mq : parts.use(connect(parts.use(listenFor(mq)).url)), clock);
    });
  }
}
