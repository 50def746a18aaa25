import assert from "node:assert/strict";
import { until } from "../support/server.ts";
import { untilTimePasses } from "../support/waiting.ts";
import { contract, refused } from "./suite.ts";

const NIGHTLY = { cron: "0 2 * * *", zone: "Europe/Berlin" };
const inBerlin = (timeMs) => new Date(timeMs).toLocaleTimeString("de", { timeZone: NIGHTLY.zone });

contract("a schedule sends its message once for each due time, until it is deleted", async (mq) => {
  const message = { tag: "tick", priority: 3, keys: ["k"], properties: { to: "2w" } };
  const { nextAt } = await mq.putSchedule("t", "s", { every: 40, body: { n: 1 }, ...message });
  await until(async () => (await mq.read("t")).maxOffset >= 3);
  await mq.deleteSchedule("t", "s");
  const { messages } = await mq.read("t");
  assert.deepEqual(
    messages.map(({ dueAt }) => dueAt),
    messages.map((_, index) => nextAt + 40 * index),
  );
  const [{ tag, priority, keys, properties, contentType }] = messages;
  assert.deepEqual({ tag, priority, keys, properties }, message);
  assert.deepEqual([messages[0].json(), contentType], [{ n: 1 }, "application/json"]);
  await untilTimePasses(Date.now() + 100);
  assert.equal((await mq.read("t")).maxOffset, messages.length);
  await refused(mq.schedule("t", "s"), "schedule_not_found");
  await refused(mq.deleteSchedule("t", "s"), "schedule_not_found");
});

contract("the same put changes nothing, and only a new timing moves the next time", async (mq) => {
  const first = await mq.putSchedule("t", "s", { every: "1w", body: "a" });
  assert.deepEqual(first, {
    topic: "t",
    name: "s",
    every: 604_800_000,
    missed: "once",
    body: "a",
    nextAt: first.nextAt,
  });
  await untilTimePasses(Date.now() + 2);
  assert.deepEqual(await mq.putSchedule("t", "s", { body: "a", every: "7d" }), first);
  const changed = await mq.putSchedule("t", "s", { every: "1w", missed: "skip", body: Uint8Array.of(255) });
  assert.deepEqual([changed.nextAt, changed.missed, changed.bodyBase64], [first.nextAt, "skip", "/w=="]);
  const nightly = await mq.putSchedule("t", "s", { ...NIGHTLY, body: "a" });
  assert.match(inBerlin(nightly.nextAt), /^0[23]:00:00$/);
  assert.deepEqual(await mq.schedule("t", "s"), nightly);
});

contract("schedules are listed over all topics, outlive a purge, and go with their topic", async (mq) => {
  for (const [topic, name] of [
    ["u", "b"],
    ["t", "z"],
    ["u", "a"],
  ])
    await mq.putSchedule(topic, name, { ...NIGHTLY, body: "x" });
  const names = async (options) => (await mq.schedules(options)).map(({ topic, name }) => `${topic}/${name}`);
  await mq.purge("u");
  assert.deepEqual(await names(), ["t/z", "u/a", "u/b"]);
  assert.deepEqual(await names({ after: "t/z", limit: 1 }), ["u/a"]);
  assert.deepEqual(await names({ prefix: "u/" }), ["u/a", "u/b"]);
  await mq.deleteTopic("u");
  assert.deepEqual(await names(), ["t/z"]);
});

contract("a bad schedule is refused with its cause, and nothing is stored", async (mq) => {
  const put = (options, name = "s") => mq.putSchedule("t", name, { body: "x", ...options });
  for (const [options, pattern] of [
    [{ cron: "61 * * * *" }, /minute.*five fields/],
    [{ cron: "every day" }, /five fields/],
    [{ cron: "2031-01-01T00:00:00" }, /five fields/],
    [{ cron: "0 0 30 2 *" }, /never falls due/],
    [{ ...NIGHTLY, zone: "Berlin" }, /no time zone "Berlin".*IANA/],
    [{ ...NIGHTLY, every: "1h" }, /both or neither/],
    [{}, /both or neither/],
    [{ every: "1h", zone: "UTC" }, /zone/],
    [{ every: 0 }, /10ms or more/],
    [{ every: "1h", missed: "all" }, /once.*skip/],
    [{ every: "1h", priority: 10 }, /priority/],
    [{ every: "1h", delay: "1s" }, /delay/],
    [{ every: "1h", body: undefined }, /body/],
  ])
    await refused(put(options), "invalid_request", pattern);
  await refused(put({ every: "1h", queue: 1 }), "queue_not_found");
  await refused(put({ every: "1h", body: "x".repeat(70_000) }), "too_large", /64 KiB/);
  await refused(put({ every: "1h" }, "no spaces"), "invalid_name", /schedule/);
  assert.deepEqual([await mq.schedules(), await mq.topics()], [[], []]);
});
