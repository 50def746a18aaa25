/** Against RocketMQ's own broker, name server and clients, from Maven. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { handOverToRocketmq } from "../../../src/rocketmq/migration/migration.ts";
import { ManualClock } from "../../support/manual-clock.ts";
import { scratchDir } from "../../support/server.ts";
import { openBroker, readAll } from "../../support/store.ts";
import { askBroker, BROKER_RELEASES } from "./peer.ts";
import { drain, handOver, leaveWork, waitFor } from "./work.ts";

/** The first run fetches RocketMQ. */
const SLOW = { timeout: 300_000 };
const DAY_MS = 86_400_000;
const SETTINGS = { segmentSize: 1 << 20, retention: "30d" };

for (const version of BROKER_RELEASES) {
  test(`RocketMQ ${version} finishes keelmq's work, and keelmq finishes RocketMQ's`, SLOW, async () => {
    using dir = scratchDir();
    const hasTimers = version.startsWith("5");
    const clock = new ManualClock(Date.now());
    const mq = await openBroker(dir.path, SETTINGS, { clock });
    const ids = await leaveWork(mq, 4000);
    const dueAt = clock.now() + 4000;
    await mq.putTopic("other", { queues: 1 });
    await mq.putTopic("timed", { queues: 1 });
    const far = await mq.send("timed", "far", { delay: "10d" });
    const { settings } = await handOverToRocketmq(mq);

    const timed = (body, properties) => ({ do: "send", topic: "timed", body, properties });
    const transaction = (outcome) => ({ do: "send", topic: "other", body: outcome, outcome });
    const tomorrow = { TIMER_DELIVER_MS: clock.now() + DAY_MS };
    const [asked, consumed, dead] = await askBroker(version, dir.path, settings, [
      { do: "commit-when-asked", topic: "other", group: "keelmq" },
      { do: "consume", topic: "jobs", group: "workers", count: 5 },
      { do: "read", topic: "%DLQ%workers", count: 1 },
      ...["COMMIT_MESSAGE", "ROLLBACK_MESSAGE", "UNKNOW"].map(transaction),
      timed("level", { DELAY: 18 }),
      ...(hasTimers
        ? [
            timed("fired", { TIMER_DELAY_MS: 1000 }),
            timed("timer", tomorrow),
            timed("cancelled", { ...tomorrow, UNIQ_KEY: "AB" }),
            timed("cancels", { ...tomorrow, TIMER_DEL_UNIQKEY: "timed+AB" }),
            { do: "read", topic: "timed", count: 1 },
          ]
        : []),
    ]);
    const facts = ({ body, id, topic, keys, tag, failures }) => [body, id, topic, keys, tag, failures];
    const wanted = (body, failures, topic = "jobs") => [
      body,
      ids[body],
      topic,
      `key-${body}`,
      "tag",
      failures,
    ];
    assert.deepEqual(facts(asked), wanted("open", 0));
    assert.deepEqual(consumed.map(facts).sort(), [
      wanted("delayed", 0),
      wanted("leased", 1),
      wanted("open", 0),
      wanted("retry", 1),
      wanted("unread", 0),
    ]);
    for (const { body, storedAt } of consumed)
      if (body === "delayed" || body === "retry") assert.ok(storedAt >= dueAt, `${body} came early`);
    assert.deepEqual(dead.map(facts), [wanted("dead", 1, "%DLQ%workers")]);

    clock.set(Date.now());
    {
      await using back = await openBroker(dir.path, {}, { clock });
      assert.deepEqual(await drain(back, "jobs", "workers"), []);
      const group = await back.group("jobs", "workers");
      assert.deepEqual([group.lag, group.dead], [0, 1]);
      const [open, ...others] = await back.transactions();
      assert.deepEqual(others, []);
      await back.commit(open.id);
      assert.deepEqual(
        (await readAll(back, "other")).slice(1).map((each) => each.text()),
        ["COMMIT_MESSAGE", "UNKNOW"],
      );
      assert.equal(back.services.state.timers.count, hasTimers ? 3 : 2);
      assert.equal((await back.get(far.id)).dueAt, far.dueAt);
      clock.skip(11 * DAY_MS);
      const bodies = hasTimers ? ["fired", "level", "timer", "far"] : ["level", "far"];
      await waitFor(clock, async () => (await readAll(back, "timed")).length >= bodies.length);
      assert.deepEqual(
        (await readAll(back, "timed")).map((each) => each.text()),
        bodies,
      );
    }
  });
}

test("RocketMQ 5 fires a timer that keelmq gave it, and none that keelmq has fired", SLOW, async () => {
  using dir = scratchDir();
  const version = BROKER_RELEASES.at(-1);
  const clock = new ManualClock(Date.now());
  const mq = await openBroker(dir.path, SETTINGS, { clock });
  await mq.putTopic("timed", { queues: 1 });
  const { settings } = await handOverToRocketmq(mq);
  const send = { do: "send", topic: "timed", body: "theirs", properties: { TIMER_DELAY_SEC: 12 } };
  await askBroker(version, dir.path, settings, [send]);

  clock.set(Date.now() + 13_000);
  const again = await openBroker(dir.path, {}, { clock });
  await waitFor(clock, async () => (await readAll(again, "timed")).length === 1);
  const { dueAt } = await again.send("timed", "ours", { delay: "1s" });
  await again.close();
  // From here the wait is too long for a delay level.
  clock.set(clock.now() - DAY_MS);
  assert.match((await handOver(dir.path, clock)).warnings.join(), /more than 2 hours/);
  const [read] = await askBroker(version, dir.path, settings, [{ do: "read", topic: "timed", count: 2 }]);
  assert.deepEqual(
    read.map(({ body }) => body),
    ["theirs", "ours"],
  );
  assert.ok(read[1].storedAt >= dueAt);
});
