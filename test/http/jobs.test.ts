import assert from "node:assert/strict";
import { test } from "node:test";
import { seriesOf } from "../support/metrics.ts";
import { listenFor, PATIENT, startBroker, startServer, until } from "../support/server.ts";

const GROUP = "/v1/topics/t/groups/g";
const SCHEDULE = "/v1/topics/t/schedules/s";

async function call({ url }, method, path, body = undefined, signal = undefined) {
  const response = await fetch(url + path, { method, body: JSON.stringify(body), signal });
  return { status: response.status, json: await response.json() };
}

async function assertRefused(server, method, path, body, detail) {
  const { status, json } = await call(server, method, path, body);
  assert.equal(status, 400, JSON.stringify(json));
  assert.match(json.detail, detail);
}

async function lease(mq) {
  await mq.send("t", "x");
  return (await mq.receive("t", "g")).messages[0];
}

const isWaitedFor = (mq) => !mq.services.journal.jobWatch.isIdle;

test("a bad cron, zone, rate or priority gets its cause and remedy, and makes nothing", async () => {
  await using server = await startServer();
  for (const [timing, detail] of [
    [{ cron: "61 * * * *" }, /cron "61 \* \* \* \*" is not valid.*; give five fields/],
    [{ cron: "daily" }, /cron "daily" is not valid.*; give five fields/],
    [{ cron: "0 0 30 2 *" }, /never falls due; check its day/],
    [{ cron: 5 }, /cron is 5; give a JSON string/],
    [{ cron: "@daily", zone: "Berlin" }, /no time zone "Berlin"; give an IANA name/],
    [{ cron: "@daily", every: "1h" }, /both or neither of cron and every; give one/],
    [{ every: "often" }, /every .*"often".*; /],
    [{ every: "1h", missed: "all" }, /missed is "all"; give once or skip/],
    [{ every: "1h", priority: 10 }, /priority is 10; .*0 to 9/],
    [{ every: "1h", delay: "1s" }, /no JSON member "delay"; the nearest/],
  ])
    await assertRefused(server, "PUT", SCHEDULE, { body: "x", ...timing }, detail);
  for (const [settings, detail] of [
    [{ rate: 10 }, /rate is 10; give a JSON object/],
    [{ rate: "10/1s" }, /rate is "10\/1s"; give a JSON object/],
    [{ rate: { max: 10 } }, /rate.per is missing; send an object with max, per/],
    [{ rate: { max: 0, per: "1s" } }, /rate.max is 0; /],
    [{ keyRate: { max: 1, per: 0 } }, /keyRate.per is 0; give 1ms or more/],
    [{ keyRate: { max: 1, pre: "1s" } }, /"keyRate.pre"; the nearest is per/],
    [{ maxLeased: 0 }, /maxLeased is 0; .*1 to 100000/],
  ])
    await assertRefused(server, "PUT", GROUP, settings, detail);
  for (const priority of ["10", "-1", "high", "1.5"])
    await assertRefused(
      server,
      "POST",
      `/v1/topics/t/messages?priority=${priority}`,
      "x",
      /priority .*; give/,
    );
  const messages = [{ body: "x" }, { body: "x", priority: 10 }];
  await assertRefused(
    server,
    "POST",
    "/v1/topics/t/batch",
    { messages },
    /Message 1.*priority is 10; .*0 to 9/,
  );
  await assertRefused(server, "GET", `${GROUP}/jobs?state=done`, undefined, /"done"; give one of delayed, /);
  await assertRefused(server, "GET", `${GROUP}/jobs`, undefined, /state is missing/);
  assert.deepEqual(await server.mq.topics(), []);
});

test("an oversized result or progress is refused as such, and settles nothing", PATIENT, async () => {
  await using server = await startServer();
  const { id, receipt } = await lease(server.mq);
  const settle = (body, detail) => assertRefused(server, "POST", `${GROUP}/settle`, body, detail);
  const rows = Array(300_000).fill({ row: [1] });
  for (const value of ["x".repeat(65_535), "é".repeat(40_000), "x".repeat(6 << 20), rows, { rows }]) {
    await settle(
      { ack: [{ receipt, result: value }] },
      /result is larger than the limit of 64 ?KiB.*; store it/,
    );
    await settle({ extend: [{ receipt, progress: value }] }, /progress is larger than the limit.*; store it/);
  }
  assert.deepEqual(await server.mq.job("t", "g", id), { id, state: "leased", attempt: 1 });
  const result = "x".repeat(65_534);
  await call(server, "POST", `${GROUP}/settle`, { ack: [{ receipt, result }] });
  assert.equal((await call(server, "GET", `${GROUP}/jobs/${id}`)).json.result, result);
});

test("a malformed entry of ack or release is named", async () => {
  await using server = await startServer();
  const { receipt } = await lease(server.mq);
  for (const [body, detail] of [
    [{ ack: [7] }, /ack\[0\] is 7; give a JSON string or object$/],
    [{ ack: [receipt, { result: 1 }] }, /ack\[1\].receipt is missing; send an object with receipt, result, /],
    [{ ack: [{ receipt, reslt: 1 }] }, /"ack\[0\].reslt"; the nearest is result/],
    [{ ack: [{ receipt: 7 }] }, /ack\[0\].receipt is 7; give a JSON string$/],
    [{ release: [{ receipt, dealy: 1 }] }, /"release\[0\].dealy"; the nearest is delay/],
    [{ release: [{ receipt, delay: true }] }, /release\[0\].delay is true; give a JSON string or number$/],
    [{ release: [{ receipt, delay: "soon" }] }, /delay .*"soon".*; /],
  ])
    await assertRefused(server, "POST", `${GROUP}/settle`, body, detail);
  const released = await call(server, "POST", `${GROUP}/settle`, { release: [{ receipt, delay: null }] });
  assert.deepEqual(released, { status: 200, json: { failed: [] } });
});

test("a result of null is kept, also beside a null that means nothing", async () => {
  await using server = await startServer();
  const [first, second] = [await lease(server.mq), await lease(server.mq)];
  const ack = [{ receipt: first.receipt, result: null }, { receipt: second.receipt }];
  await call(server, "POST", `${GROUP}/settle`, { ack, retry: null });
  const jobOf = async ({ id }) => (await call(server, "GET", `${GROUP}/jobs/${id}`)).json;
  assert.deepEqual(await jobOf(first), { id: first.id, state: "done", attempt: 1, result: null });
  assert.deepEqual(await jobOf(second), { id: second.id, state: "done", attempt: 1 });
});

test("a wait ends with its job, with a caller that hangs up, and with a drain", PATIENT, async () => {
  await using broker = await startBroker();
  const { mq } = broker;
  await using server = listenFor(mq);
  const waitFor = async ({ id }, signal = undefined) => {
    const answer = call(server, "GET", `${GROUP}/jobs/${id}?wait=5m`, undefined, signal);
    await until(() => isWaitedFor(mq));
    return { answer };
  };
  const [first, second] = [await lease(mq), await lease(mq)];
  const ending = await waitFor(first);
  await mq.settle("t", "g", { ack: [{ receipt: first.receipt, result: [1] }] });
  assert.deepEqual((await ending.answer).json, { id: first.id, state: "done", attempt: 1, result: [1] });

  const caller = new AbortController();
  const abandoned = await waitFor(second, caller.signal);
  caller.abort();
  await assert.rejects(abandoned.answer);
  await until(() => !isWaitedFor(mq));

  const drained = await waitFor(second);
  await server[Symbol.asyncDispose]();
  assert.deepEqual(await drained.answer, {
    status: 200,
    json: { id: second.id, state: "leased", attempt: 1 },
  });
});

test("requests count by their operation, and never by an id or a name", async () => {
  await using server = await startServer();
  const { id } = await lease(server.mq);
  await call(server, "GET", `${GROUP}/jobs/${id}`);
  await call(server, "GET", "/v1/topics/t/schedules/nightly");
  const lost = await call(server, "POST", `${GROUP}/jobs/${id}/promot`);
  assert.match(lost.json.detail, /the nearest is \S+\/jobs\/\{id\}\/promote$/);
  const series = await seriesOf(server);
  assert.equal(series.get('keelmq_http_requests_total{operation="job"}'), 1);
  assert.equal(
    series.get('keelmq_http_errors_total{operation="schedule",code="schedule_not_found",status="404"}'),
    1,
  );
  assert.doesNotMatch([...series.keys()].join(), new RegExp(`${id}|nightly`));
});
