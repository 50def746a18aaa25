import assert from "node:assert/strict";
import { test } from "node:test";
import { sumCounters } from "../../src/broker/counters.ts";
import { connect } from "../../src/client/index.ts";
import { metricsOf } from "../../src/http/metrics.ts";
import { seriesIn, seriesOf } from "../support/metrics.ts";
import { HOUR, rig } from "../support/rig.ts";
import { PATIENT, startServer, until } from "../support/server.ts";

function assertSeries(series, expected) {
  for (const [name, value] of Object.entries(expected)) assert.equal(series.get(name), value, name);
}

/** The same figure for the whole broker and for its only group. */
async function assertWork(mq, expected) {
  const series = seriesIn(await metricsOf(mq));
  for (const [figure, value] of Object.entries(expected)) {
    const [name, bound] = figure.split(" ");
    assertSeries(series, {
      [`keelmq_${name}${bound ? `{le="${bound}"}` : ""}`]: value,
      [`keelmq_group_${name}{topic="t",group="g"${bound ? `,le="${bound}"` : ""}}`]: value,
    });
  }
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

  const series = await seriesOf(server);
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
  assertSeries(series, expected);
  assert.ok(series.get("keelmq_disk_free_bytes") > 0);

  await mq.deleteTopic("t");
  assert.deepEqual(
    [...(await seriesOf(server)).keys()].filter((name) => name.includes('topic="')),
    [],
  );
});

test("each failure, lapse, retry and death counts once, and a replay counts none", PATIENT, async () => {
  await using it = await rig();
  const receive = async () =>
    (await it.mq.receive("t", "g", { max: 9 })).messages.map((each) => each.receipt);
  await it.mq.putGroup("t", "g", { maxAttempts: 2, lease: "10s" });
  await it.mq.sendBatch("t", Array(5).fill({ body: "x" }));
  const [retried, dead, released, late] = await receive();
  const settlement = {
    retry: [{ receipt: retried, delay: 0 }],
    dead: [{ receipt: dead }],
    release: [released],
  };
  await it.mq.settle("t", "g", settlement);
  await it.mq.settle("t", "g", settlement);
  await it.skip(11_000);
  await it.mq.settle("t", "g", { ack: [late] });
  assert.equal((await receive()).length, 3);
  const counts = (failed, lapsed, retries, deaths) => ({
    failed_attempts_total: failed,
    lapsed_leases_total: lapsed,
    retries_total: retries,
    dead_lettered_messages_total: deaths,
  });
  await assertWork(it.mq, counts(2, 1, 2, 1));

  await it.skip(11_000);
  assert.equal((await it.mq.group("t", "g")).dead, 3);
  await assertWork(it.mq, counts(2, 3, 2, 3));

  await it.restart();
  await assertWork(it.mq, counts(0, 0, 0, 0));
  const [last] = await receive();
  await it.mq.settle("t", "g", { retry: [{ receipt: last }] });
  await assertWork(it.mq, counts(1, 1, 1, 1));
  await it.mq.deleteGroup("t", "g");
  assertSeries(seriesIn(await metricsOf(it.mq)), { keelmq_failed_attempts_total: 1 });
});

test("timeouts, workers and a group's limit show, and fall back with time", PATIENT, async () => {
  await using it = await rig();
  const gauges = async () => {
    const series = seriesIn(await metricsOf(it.mq));
    return ["workers", "at_limit"].map((name) => series.get(`keelmq_group_${name}{topic="t",group="g"}`));
  };
  await it.mq.putGroup("t", "g", { timeout: "5s", rate: { max: 2, per: "30s" } });
  await it.mq.sendBatch("t", Array(3).fill({ body: "x" }));
  await it.mq.receive("t", "g", { worker: "a" });
  assert.deepEqual(await gauges(), [1, 0]);
  await it.mq.receive("t", "g", { worker: "b" });
  assert.deepEqual(await gauges(), [2, 1]);
  await it.skip(61_000);
  assert.deepEqual(await gauges(), [0, 0]);
  await until(async () => seriesIn(await metricsOf(it.mq)).get("keelmq_timeouts_total") > 0);
  await assertWork(it.mq, { timeouts_total: 2, lapsed_leases_total: 0, failed_attempts_total: 0 });
});

test("schedules are counted, with their firings and misses", PATIENT, async () => {
  await using it = await rig();
  const figures = async () => {
    const series = seriesIn(await metricsOf(it.mq));
    return ["schedules", "schedule_firings_total", "schedule_misses_total"].map((name) =>
      series.get(`keelmq_${name}`),
    );
  };
  const passHours = async (hours) => {
    it.clock.skip(hours * HOUR);
    await it.clock.advance(1000);
    await until(async () => (await it.mq.schedules()).every(({ nextAt }) => nextAt > it.clock.now()));
  };
  for (const missed of ["once", "skip"])
    await it.mq.putSchedule("t", missed, { every: "1h", body: "x", missed });
  await passHours(1);
  assert.deepEqual(await figures(), [2, 2, 0]);
  await passHours(5);
  await it.mq.deleteSchedule("t", "skip");
  assert.deepEqual(await figures(), [1, 3, 2]);
  assert.deepEqual(sumCounters([it.mq.counters, {}, it.mq.counters]).firings, { fired: 6, missed: 4 });
});

test(
  "a wait runs from stored or due to the first delivery, and a run from lease to settlement",
  PATIENT,
  async () => {
    await using it = await rig();
    const receive = async () =>
      (await it.mq.receive("t", "g", { lease: "1h", wait: "1m" })).messages[0].receipt;
    await it.mq.send("t", "x");
    await it.skip(2500);
    const first = await receive();
    await it.skip(40);
    await it.mq.settle("t", "g", { extend: [{ receipt: first, lease: "1h" }] });
    await it.skip(60);
    await it.mq.settle("t", "g", { retry: [{ receipt: first, delay: 0 }] });
    const second = await receive();
    await it.skip(900);
    await it.mq.settle("t", "g", { ack: [second] });
    await assertWork(it.mq, {
      "wait_duration_seconds_bucket 1": 0,
      "wait_duration_seconds_bucket 2.5": 1,
      "wait_duration_seconds_bucket +Inf": 1,
      wait_duration_seconds_sum: 2.5,
      "run_duration_seconds_bucket 0.05": 0,
      "run_duration_seconds_bucket 0.1": 1,
      run_duration_seconds_count: 2,
      run_duration_seconds_sum: 1,
    });

    await it.mq.send("t", "y", { delay: "20s" });
    await it.skip(26_000);
    await it.clock.advance(1000);
    const delayed = await receive();
    await assertWork(it.mq, { wait_duration_seconds_count: 2, wait_duration_seconds_sum: 9.5 });
    await it.restart();
    await it.mq.settle("t", "g", { ack: [delayed] });
    await assertWork(it.mq, { run_duration_seconds_count: 0 });
  },
);

for (const flush of ["sync", "async"]) {
  test(`flushes are counted under ${flush}, and only those that had something to do`, PATIENT, async () => {
    await using it = await rig({ flush });
    const flushes = async () => seriesIn(await metricsOf(it.mq)).get("keelmq_flush_duration_seconds_count");
    await it.mq.send("t", "x");
    await it.mq.store.flush();
    const before = await flushes();
    await it.mq.send("t", "y");
    await it.mq.store.flush();
    await it.clock.advance(300);
    assert.equal(await flushes(), before + 1);
  });
}

test("HTTP errors are counted by operation and code, and no path makes a series", PATIENT, async () => {
  await using server = await startServer();
  for (const path of ["/v1/topics/a", "/v1/topics/b", "/v1/topics", "/c", "/d"])
    await (await fetch(server.url + path)).text();
  const series = await seriesOf(server);
  assertSeries(series, {
    'keelmq_http_requests_total{operation="topic"}': 2,
    'keelmq_http_requests_total{operation="topics"}': 1,
    'keelmq_http_requests_total{operation="send"}': 0,
  });
  assert.deepEqual(
    [...series].filter(([name]) => name.startsWith("keelmq_http_errors_total")),
    [
      ['keelmq_http_errors_total{operation="topic",code="topic_not_found",status="404"}', 2],
      ['keelmq_http_errors_total{operation="none",code="not_found",status="404"}', 2],
    ],
  );
});

test("a full store is not writable, and a client's merged sends show as errors", PATIENT, async () => {
  await using server = await startServer({ broker: { minFree: "1000TiB" } });
  await using client = connect(server.url, { retryFor: 0 });
  await Promise.allSettled([client.send("t", "x"), client.send("t", "y")]);
  assertSeries(await seriesOf(server), {
    'keelmq_http_errors_total{operation="sendEach",code="store_full",status="507"}': 1,
  });
  assert.equal((await seriesOf(server)).get("keelmq_writable"), 0);
});

test("past 1,000 topics and groups, the series stop growing and the rest are counted", PATIENT, async () => {
  await using server = await startServer({ broker: { flush: "async" } });
  const make = (from, to) =>
    Promise.all(
      Array.from({ length: to - from }, (_, n) => server.mq.putGroup(`t${10_000 + from + n}`, "g")),
    );
  await make(0, 1000);
  const before = await seriesOf(server);
  await make(1000, 1200);
  await server.mq.send("t11199", "x");
  const after = await seriesOf(server);
  assert.deepEqual([...after.keys()], [...before.keys()]);
  assert.ok(after.size < 24_000, `${after.size} series`);
  for (const kind of ["topic", "group"]) {
    assert.equal(before.get(`keelmq_unlisted{kind="${kind}"}`), 0);
    assert.equal(after.get(`keelmq_unlisted{kind="${kind}"}`), 200);
  }
  assert.equal(after.get("keelmq_groups_lag_messages"), 1);
});
