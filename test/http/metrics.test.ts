import assert from "node:assert/strict";
import { test } from "node:test";
import { PATIENT, startServer } from "../support/server.ts";

/** Each series, as it is written, with its value. */
async function scrape({ url }) {
  const response = await fetch(`${url}/metrics`);
  assert.equal(response.headers.get("content-type"), "text/plain; version=0.0.4; charset=utf-8");
  const lines = (await response.text()).split("\n").filter((line) => /^[^#]/.test(line));
  return new Map(lines.map((line) => [line.replace(/ \S+$/, ""), Number(line.split(" ").at(-1))]));
}

test("metrics follow the broker, its topics and its groups", PATIENT, async () => {
  await using server = await startServer();
  const { mq } = server;
  const sent = await mq.sendBatch("t", Array(7).fill({ body: "abc" }));
  const [done, failed, ...late] = (await mq.receive("t", "g", { max: 5 })).messages.map(
    (each) => each.receipt,
  );
  const retry = late.slice(1).map((receipt) => ({ receipt, delay: "1h" }));
  await mq.settle("t", "g", { ack: [done], dead: [{ receipt: failed }], retry });
  await mq.pause("t", "g");
  await mq.putGroup("t", "done", { from: "latest" });

  const series = await scrape(server);
  const expected = {
    keelmq_writable: 1,
    keelmq_sent_messages_total: 7,
    keelmq_sent_bytes_total: 21,
    keelmq_delivered_messages_total: 5,
    keelmq_acknowledged_messages_total: 1,
    keelmq_groups: 2,
    keelmq_groups_lag_messages: 5,
    'keelmq_topic_retained_messages{topic="t"}': 7,
    'keelmq_group_lag_messages{topic="t",group="g"}': 5,
    'keelmq_group_leased_messages{topic="t",group="g"}': 1,
    'keelmq_group_retrying_messages{topic="t",group="g"}': 2,
    'keelmq_group_dead_messages{topic="t",group="g"}': 1,
    'keelmq_group_paused{topic="t",group="g"}': 1,
    'keelmq_group_at_risk{topic="t",group="g"}': 0,
    'keelmq_group_oldest_pending_time_seconds{topic="t",group="g"}': sent[2].storedAt / 1000,
    'keelmq_group_oldest_pending_time_seconds{topic="t",group="done"}': undefined,
    'keelmq_unlisted{kind="topic"}': 0,
  };
  for (const [name, value] of Object.entries(expected)) assert.equal(series.get(name), value, name);
  assert.ok(series.get("keelmq_disk_free_bytes") > 0);

  await mq.deleteTopic("t");
  assert.deepEqual(
    [...(await scrape(server)).keys()].filter((name) => name.includes('topic="')),
    [],
  );
});

test("a full store is not writable", PATIENT, async () => {
  await using server = await startServer({ broker: { minFree: "1000TiB" } });
  assert.equal((await scrape(server)).get("keelmq_writable"), 0);
});

test("past 1,000 topics and groups, the series stop growing and the rest are counted", PATIENT, async () => {
  await using server = await startServer({ broker: { flush: "async" } });
  const make = (from, to) =>
    Promise.all(
      Array.from({ length: to - from }, (_, n) => server.mq.putGroup(`t${10_000 + from + n}`, "g")),
    );
  await make(0, 1000);
  const before = await scrape(server);
  await make(1000, 1200);
  await server.mq.send("t11199", "x");
  const after = await scrape(server);
  assert.deepEqual([...after.keys()], [...before.keys()]);
  for (const kind of ["topic", "group"]) {
    assert.equal(before.get(`keelmq_unlisted{kind="${kind}"}`), 0);
    assert.equal(after.get(`keelmq_unlisted{kind="${kind}"}`), 200);
  }
  assert.equal(after.get("keelmq_groups_lag_messages"), 1);
});
