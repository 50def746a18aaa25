import assert from "node:assert/strict";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import * as v from "valibot";
import { isRepeat, Postpone, Unrecoverable } from "../../src/client/index.ts";
import { until } from "../support/server.ts";
import { warningsOf } from "../support/warnings.ts";
import { contract, refused } from "./suite.ts";

const DAY = 86_400_000;
const NONE = { delayed: 0, waiting: 0, leased: 0, retrying: 0, dead: 0, expired: 0 };
const Email = v.object({ to: v.pipe(v.string(), v.email()), cc: v.optional(v.array(v.string()), []) });
const to = "ada@example.com";

contract("a job gets its schema's output, and its result comes back", async (mq) => {
  const emails = mq.jobs("emails", { schema: Email, maxAttempts: 5 });
  const job = await emails.add({ to }, { tag: "welcome" });
  assert.equal(await job.state(), "waiting");
  const { keepUnconsumed, retention } = await mq.topic("emails");
  assert.deepEqual(
    [keepUnconsumed, retention, (await mq.group("emails", "workers")).maxAttempts],
    [true, DAY, 5],
  );
  emails.work(({ id, data, attempt, tag }, { progress }) => {
    for (const step of [1, 2, 3]) progress({ step });
    return { id, data, attempt, tag };
  });
  const result = { id: job.id, data: { to, cc: [] }, attempt: 1, tag: "welcome" };
  assert.deepEqual(await job.result({ wait: "1h" }), result);
  assert.deepEqual(await emails.get(job.id), {
    id: job.id,
    state: "done",
    attempt: 1,
    progress: { step: 3 },
    result,
  });
});

contract("data and results are JSON of any kind, and jobs keep the order of their calls", async (mq) => {
  const values = ["text", "", 0, null, false, [1], { delay: "1 hour", from: "1", max: 2 }];
  const slowFirst = v.pipeAsync(
    v.unknown(),
    v.checkAsync((value) => sleep(value === "text" ? 20 : 0, true)),
  );
  const echo = mq.jobs("echo", { schema: slowFirst });
  const jobs = await Promise.all(values.map((value) => echo.add(value)));
  const { messages } = await mq.read("echo");
  assert.deepEqual(
    messages.map((message) => [message.json(), message.contentType]),
    values.map((value) => [value, "application/json"]),
  );
  echo.work((job) => job.data, { concurrency: 4 });
  assert.deepEqual(await Promise.all(jobs.map((job) => job.result())), values);
});

contract("bad data is refused by its field, and is a dead letter if it comes another way", async (mq) => {
  const emails = mq.jobs("emails", { schema: Email });
  await refused(emails.add({ to, cc: ["a", 7] }), "invalid_request", /data\.cc\[1\]: /);
  await refused(emails.add({ to, cc: new Set(["a"]) }), "invalid_request", /data\.cc is a Set/);
  await refused(emails.add(undefined), "invalid_request", /data cannot be stored/);
  await refused(emails.addBulk([{ data: { to } }, { data: {} }]), "invalid_request", /Message 1 .*data\.to/);
  await refused(emails.addBulk([{ body: { to } }]), "invalid_request", /no option "body"/);
  await refused(emails.schedule("s", { every: "1h" }, { to: 1 }), "invalid_request", /data\.to/);
  const dated = mq.jobs("dated", { schema: v.objectAsync({ at: v.date() }) });
  await refused(dated.add({ at: new Date() }), "invalid_request", /data\.at/);
  await refused(dated.addBulk([{ data: {} }, { data: 1n }]), "invalid_request", /Message 1/);

  const sent = await mq.sendBatch("emails", [{ body: { to: "nobody" } }, { body: "{oops" }]);
  emails.work(assert.fail);
  await until(async () => (await emails.counts()).dead === 2);
  await assert.rejects(emails.result(sent[0].id), {
    message: /data\.to: /,
    details: { id: sent[0].id, state: "dead", attempt: 1 },
  });
  await assert.rejects(emails.result(sent[1].id), /data is not JSON/);
  assert.equal((await mq.topic("emails")).messages, 2);
});

contract("result says why there is none", async (mq) => {
  const cards = mq.jobs("cards");
  const [dies, removed] = await cards.addBulk([{ data: 1 }, { data: 2, delay: "1h" }]);
  await refused(dies.result({ wait: 10 }), "timed_out", /after 10ms: it is waiting/);
  await assert.rejects(dies.result({ signal: AbortSignal.timeout(10) }), { name: "TimeoutError" });
  const skipped = refused(removed.result(), "job_ended", /was removed/);
  await removed.remove();
  await skipped;
  cards.work(() => Promise.reject(new Unrecoverable("No such card")));
  await assert.rejects(dies.result(), {
    code: "job_ended",
    message: "No such card",
    details: { id: dies.id, state: "dead", attempt: 1 },
  });
});

contract("a result that cannot be stored kills its own job, and no other", async (mq) => {
  const circular = {};
  circular.self = circular;
  const results = ["x".repeat(70_000), circular, 1n, "fine", undefined];
  const jobs = mq.jobs("t");
  const added = await jobs.addBulk(results.map((_, data) => ({ data })));
  const heard = [];
  jobs.work((job) => results[job.data], { concurrency: 5, onError: (_, job) => heard.push(job.data) });
  await assert.rejects(added[0].result(), /result was refused: .*limit of 64 ?KiB/);
  for (const job of added.slice(1, 3)) await assert.rejects(job.result(), /cannot be stored as JSON/);
  assert.deepEqual([await added[3].result(), await added[4].result(), heard], ["fine", undefined, [0, 1, 2]]);
});

contract("results that would overfill one request are all stored", async (mq) => {
  const nested = Array.from({ length: 20_000 }, () => []);
  const jobs = mq.jobs("t");
  const added = await jobs.addBulk(Array.from({ length: 8 }, (_, data) => ({ data })));
  const heard = [];
  jobs.work(() => nested, { concurrency: 8, onError: (error) => heard.push(error) });
  for (const job of added) assert.equal((await job.result()).length, nested.length);
  assert.deepEqual(heard, []);
});

contract("a caller's own results are checked and taken at the call", async (mq) => {
  const circular = [];
  circular.push(circular);
  const values = [null, Number.NaN, { lease: "1 hour", to: "1", n: Infinity }, () => {}, { n: 1 }];
  const sent = await mq.sendBatch(
    "t",
    values.map(() => ({ body: "" })),
  );
  const { messages } = await mq.receive("t", "g", { max: values.length });
  const ack = (index, result) => mq.settle("t", "g", { ack: [{ receipt: messages[index].receipt, result }] });
  const refusals = [circular, 1n, "é".repeat(40_000)].map((bad) =>
    refused(ack(0, bad), "invalid_request", /The result/),
  );
  const calls = values.map((value, index) => ack(index, value));
  values[4].n = 2;
  await Promise.all([...refusals, ...calls]);
  assert.deepEqual(await Promise.all(sent.map(async ({ id }) => (await mq.job("t", "g", id)).result)), [
    null,
    null,
    { lease: "1 hour", to: "1", n: null },
    undefined,
    { n: 1 },
  ]);
});

contract("what a plain handler returns is ignored", async (mq) => {
  const { id } = await mq.send("t", "job");
  await mq.putGroup("t", "g");
  mq.consume("t", "g", () => 1n);
  assert.deepEqual(await mq.job("t", "g", id, { wait: "20s" }), { id, state: "done", attempt: 1 });
});

contract("Postpone uses no attempt and is no error, and promote runs the job now", async (mq) => {
  const jobs = mq.jobs("t", { maxAttempts: 1 });
  const job = await jobs.add({});
  const [attempts, heard] = [[], []];
  const handler = ({ attempt }, { progress }) => {
    if (attempts.push(attempt) > 1) return "ran";
    progress("not yet");
    throw new Postpone("1h");
  };
  jobs.work(handler, { onError: (error) => heard.push(error) });
  await until(async () => (await job.state()) === "delayed");
  assert.equal((await jobs.get(job.id)).progress, "not yet");
  await job.promote();
  assert.deepEqual([await job.result(), attempts, heard], ["ran", [1, 1], []]);
});

contract("a handler that hangs is timed out, and holds neither its slot nor a stop", async (mq) => {
  const jobs = mq.jobs("t", { timeout: 50, maxAttempts: 2, backoff: { initial: 1 } });
  const job = await jobs.add({});
  const [signals, heard] = [[], []];
  const worker = jobs.work((_, { signal }) => new Promise(() => signals.push(signal)), {
    onError: (error) => heard.push(error),
  });
  await assert.rejects(job.result(), /timed out/);
  await worker.stop({ timeout: "1h" });
  assert.deepEqual(
    heard.map((error) => error.code),
    ["timed_out", "timed_out"],
  );
  assert.deepEqual(
    signals.map((signal) => signal.reason),
    heard,
  );
});

contract("a running job shows its worker and progress, and is aborted by its removal", async (mq) => {
  const jobs = mq.jobs("t", { group: "g" });
  const job = await jobs.add({});
  const started = Promise.withResolvers();
  const name = "Zoë & 100%";
  jobs.work((_, context) => once(context.signal, "abort", started.resolve(context)), { name });
  const { signal, progress } = await started.promise;
  for (const bad of [undefined, 1n, "x".repeat(70_000)])
    assert.throws(() => progress(bad), { code: "invalid_request", message: /The progress/ });
  progress(0);
  await until(async () => (await jobs.get(job.id)).progress === 0);
  assert.deepEqual((await jobs.list({ state: "leased" })).jobs, [
    { id: job.id, state: "leased", attempt: 1, worker: name },
  ]);
  jobs.work(assert.fail);
  await until(async () => (await jobs.workers()).length === 2);
  const other = (await jobs.workers()).find((each) => each.name !== name);
  assert.match(other.name, new RegExp(`^.+:${process.pid}:\\d+$`));
  await job.remove();
  progress(1);
  await until(() => signal.aborted);
  assert.deepEqual([signal.reason.code, await job.state()], ["lease_lost", "skipped"]);
});

contract("a handle counts, pauses and schedules, and keeps an operator's retention", async (mq) => {
  await mq.putTopic("t", { retention: "7d" });
  const jobs = mq.jobs("t");
  assert.deepEqual(await jobs.counts(), NONE);
  assert.equal((await jobs.pause()).paused, true);
  const first = await jobs.add(1, { idempotencyKey: "k" });
  const again = await jobs.add(1, { idempotencyKey: "k" });
  assert.deepEqual([again.id, isRepeat(first), isRepeat(again)], [first.id, false, true]);
  await jobs.add(2, { delay: "1h" });
  assert.deepEqual(await jobs.counts(), { ...NONE, waiting: 1, delayed: 1 });
  assert.equal((await jobs.resume()).paused, false);
  assert.equal((await mq.topic("t")).retention, 7 * DAY);

  await mq.jobs("t2", { retention: "2d" }).schedule("other", { cron: "@daily" }, null);
  assert.equal((await mq.topic("t2")).retention, 2 * DAY);
  const tick = await jobs.schedule("tick", { every: 50 }, "text", { tag: "tick" });
  assert.deepEqual([tick.body, tick.contentType], ['"text"', "application/json"]);
  assert.deepEqual(
    (await jobs.schedules()).map(({ name }) => name),
    ["tick"],
  );
  const ticked = Promise.withResolvers();
  jobs.work(({ tag, data }) => tag && ticked.resolve(data));
  assert.equal(await ticked.promise, "text");
  assert.deepEqual([await jobs.unschedule("tick"), await jobs.unschedule("tick")], [true, false]);
});

contract("bad arguments to jobs throw at once, and a bad setting at its first use", async (mq) => {
  assert.throws(() => mq.jobs("no spaces"), { code: "invalid_name" });
  assert.throws(() => mq.jobs("t", { group: "" }), { code: "invalid_name" });
  assert.throws(() => mq.jobs("t", { shema: Email }), /nearest is schema/);
  assert.throws(() => mq.jobs("t", { schema: {} }), /not a Standard Schema/);
  assert.throws(() => mq.jobs("t").work("send"), /handler is/);
  assert.throws(() => mq.jobs("t").work(assert.fail, { name: "n".repeat(201) }), /name is too long/);
  const bad = mq.jobs("t", { rate: { max: 0, per: "1s" } });
  await refused(bad.add(1), "invalid_request", /rate\.max/);
  await refused(bad.work(assert.fail, { onError() {} }).ended, "invalid_request", /rate\.max/);
  assert.equal((await mq.topic("t")).messages, 0);
});

contract("calls that only look make nothing, and a setup shortens no retention", async (mq) => {
  const { id } = await mq.send("orders", "1");
  const unused = mq.jobs("unused");
  assert.deepEqual(
    await Promise.all([
      unused.counts(),
      unused.list(),
      unused.workers(),
      unused.schedules(),
      unused.addBulk([]),
    ]),
    [NONE, { jobs: [] }, [], [], []],
  );
  for (const call of ["get", "result", "promote", "remove"])
    await refused(unused[call](id), "message_not_found");
  const orders = mq.jobs("orders", { group: "typo" });
  for (const call of [
    () => orders.counts(),
    () => orders.list(),
    () => orders.get(id),
    () => orders.result(id),
  ])
    await refused(call(), "group_not_found");
  const policies = async () =>
    (await mq.topics()).map((each) => [each.name, each.keepUnconsumed, each.retention]);
  assert.deepEqual([await policies(), await mq.groups()], [[["orders", null, null]], []]);

  await mq.putTopic("empty");
  await mq.send("later", "1", { delay: "1h" });
  for (const name of ["empty", "later", "orders", "unused"]) assert.ok((await mq.jobs(name).pause()).paused);
  assert.deepEqual(await policies(), [
    ["empty", true, DAY],
    ["later", true, null],
    ["orders", true, null],
    ["unused", true, DAY],
  ]);
  assert.deepEqual((await mq.jobs("orders").list()).jobs, [{ id, state: "waiting", attempt: 0 }]);
});

contract("a job that is added after a deletion gets its topic's policy and its group back", async (mq) => {
  const jobs = mq.jobs("t", { maxAttempts: 3, from: "latest" });
  await jobs.add(0);
  for (const remove of [() => mq.deleteTopic("t"), () => mq.deleteGroup("t", "workers")]) {
    await remove();
    assert.equal(await (await jobs.add(1)).state(), "waiting");
    assert.deepEqual(
      [(await mq.topic("t")).keepUnconsumed, (await mq.group("t", "workers")).maxAttempts],
      [true, 3],
    );
  }
  await jobs.add(2);
  await mq.deleteTopic("t");
  assert.deepEqual([await jobs.counts(), await mq.topics()], [NONE, []]);
  await jobs.add(3);
  await mq.deleteTopic("t");
  await jobs.schedule("s", { every: "1h" }, null);
  assert.equal((await mq.topic("t")).keepUnconsumed, true);
});

contract("a result of which JSON would keep nothing makes a dead letter", async (mq) => {
  const cases = [
    [() => new Response("x"), /it is a Response/],
    [() => new Map([[1, 2]]), /it is a Map/],
    [() => ({ a: [Promise.resolve(1)] }), /result\.a\[0\] is a Promise/],
    [async function* () {}, /it is an AsyncGenerator/],
    [() => () => 1, /it is function/],
    [() => Object.assign(new Error("x"), { code: 1 }), /an error \(x\); throw it/],
    [() => new Postpone("5m"), /an error \(Postpone\); throw it/],
  ];
  const jobs = mq.jobs("t");
  jobs.work(({ data }) => (data === null ? { empty: {} } : cases[data][0]()));
  for (const [index, [, why]] of cases.entries())
    await refused((await jobs.add(index)).result(), "job_ended", why);
  assert.deepEqual(await (await jobs.add(null)).result(), { empty: {} });
});

contract("a handle warns once when it changes a limit or a retention", async (mq) => {
  const name = `t${crypto.randomUUID()}`;
  const warningsAt = (options) => warningsOf(() => mq.jobs(name, options).add(1));
  const first = { rate: { max: 1, per: "1s" }, retention: "7d" };
  for (const options of [first, { ...first, perKey: 2 }, {}]) assert.deepEqual(await warningsAt(options), []);
  const warnings = await warningsAt({ rate: { max: 9, per: "1s" }, retention: "1h" });
  assert.match(
    warnings.join("\n"),
    /^.*retention .* from 7d to 1h.*\n.*rate .* from 1 per 1s to 9 per 1s.*$/,
  );
  assert.deepEqual(await warningsAt(first), []);
});

contract("BullMQ's habits get keelmq's way", async (mq) => {
  const jobs = mq.jobs("t");
  for (const [call, advice] of [
    [() => jobs.add(1, { jobId: "a" }), /"jobId"; use idempotencyKey/],
    [() => jobs.addBulk([{ data: 1, attempts: 3 }]), /use maxAttempts, an option of jobs/],
    [() => jobs.add(1, { repeat: {} }), /use schedule/],
    [() => jobs.add(1, { timeout: 5 }), /give it to jobs/],
    [() => jobs.add("welcome", { to }), /"to"; the options are keys, tag/],
    [() => jobs.add("welcome", { tag: "a" }, { delay: 1000 }), /add\(data, \{ tag: name/],
    [() => jobs.add(1, { delay: Date.now() }), /looks like a time.* as at/],
    [() => jobs.addBulk([{ data: 1, delay: Date.now() }]), /looks like a time/],
    [() => new Postpone(Date.now()), /looks like a time.*subtract Date.now/],
    [() => jobs.work(assert.fail, { limiter: {} }), /use rate/],
    [() => jobs.schedule("s", { pattern: "@daily" }, 1), /use cron/],
    [() => jobs.schedule("s", { cron: "@daily", tz: "UTC" }, 1), /use zone/],
    [() => jobs.schedule("s", { every: "1h" }), /pass null/],
    [() => jobs.get({ id: "a" }), /an object; pass job.id/],
    [() => jobs.result(undefined), /awaited/],
    [() => mq.jobs("t", { concurrency: 2 }), /in work\(\), or maxLeased/],
    [() => mq.jobs("t", { removeOnComplete: true }), /use retention/],
    [() => mq.jobs("t", { backoff: 1000 }), /backoff is 1000/],
    [() => mq.jobs("t", { backoff: { type: "fixed" } }), /"backoff.type".*backoff.initial/],
  ])
    await refused(Promise.resolve().then(call), "invalid_request", advice);
  assert.deepEqual(await mq.topics(), []);
  await refused((await jobs.add(1)).result({ wait: 1 }), "timed_out", /"workers" has seen no worker/);
});
