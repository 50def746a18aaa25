import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { handOverToRocketmq } from "../../../src/rocketmq/migration/migration.ts";
import { interceptedDisk, openBroker, systemError } from "../../support/store.ts";

/**
 * Leaves the group `workers` of `jobs` with a message in every state. Gives their ids, by body.
 * `archive` runs once all that outlives the retention is there, and before the rest is sent.
 */
export async function leaveWork(mq, delay, archive = undefined) {
  const ids = {};
  const send = async (body, options = {}) => {
    const marks = { keys: [`key-${body}`], tag: "tag", properties: { from: body } };
    ids[body] = (await mq.send("jobs", body, { ...marks, ...options })).id;
  };
  const lease = async (...bodies) => {
    for (const body of bodies) await send(body);
    return (await mq.receive("jobs", "workers", { max: bodies.length })).messages;
  };
  await mq.putGroup("jobs", "workers", { lease: "1h" });
  const [retry, dead, done] = (await lease(...(archive ? [] : ["leased"]), "retry", "dead", "done")).slice(
    -3,
  );
  await mq.settle("jobs", "workers", {
    ack: [done.receipt],
    retry: [{ receipt: retry.receipt, delay, error: "busy" }],
    dead: [{ receipt: dead.receipt, error: "broken" }],
  });
  await send("delayed", { delay });
  await send("cancelled", { delay });
  await mq.cancel(ids.cancelled);
  await send("open", { prepare: true });
  if (archive) await archive().then(() => lease("leased"));
  await send("unread");
  return ids;
}

/** Receives and acknowledges all that a group has ready. */
export async function drain(mq, topic, group) {
  const all = [];
  for (;;) {
    const { messages } = await mq.receive(topic, group, { max: 1000 });
    if (messages.length === 0) return all;
    await mq.settle(topic, group, { ack: messages.map(({ receipt }) => receipt) });
    all.push(...messages);
  }
}

/** A disk on which every call that makes something durable fails, from one on. */
export function failingDisk() {
  const plan = { calls: 0, failAt: Number.POSITIVE_INFINITY };
  const disk = interceptedDisk((call, _path, proceed) =>
    /\.(sync|syncDirectory|remove|rename)$/.test(call) && ++plan.calls >= plan.failAt
      ? Promise.reject(systemError("EIO"))
      : proceed(),
  );
  return { plan, disk };
}

export async function handOver(dir, clock) {
  await using mq = await openBroker(dir, {}, { clock });
  return await handOverToRocketmq(mq);
}

/** Lets the broker's tasks run, and wait for the disk. */
export async function waitFor(clock, isDone) {
  for (let tries = 0; !(await isDone()); tries++) {
    assert.ok(tries < 1000, "it never happened");
    await clock.advance(100);
    await sleep(5);
  }
}
