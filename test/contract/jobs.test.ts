import assert from "node:assert/strict";
import { until } from "../support/server.ts";
import { untilPollWaits, untilTimePasses, waitingPolls } from "../support/waiting.ts";
import { ack, bodies, drain, lagOf, sendNamed, stateOf, take } from "./job-support.ts";
import { contract, refused, texts } from "./suite.ts";

async function* pagesOf(list) {
  let page = await list(undefined);
  for (; page.cursor; page = await list(page.cursor)) yield page;
  yield page;
}

async function listed(mq, state, limit = 2) {
  const ids = [];
  for await (const page of pagesOf((cursor) => mq.listJobs("t", "g", { state, limit, cursor }))) {
    assert.ok(page.jobs.length <= limit && page.jobs.every((job) => job.state === state));
    ids.push(...page.jobs.map(({ id }) => id));
  }
  return ids;
}

/** Starts a wait that outlasts the test unless it is woken, and resolves once the broker is waiting. */
async function waitFor(mq, { id }) {
  const before = waitingPolls();
  const answer = mq.job("t", "g", id, { wait: "4m" });
  await until(() => waitingPolls() > before);
  return { answer };
}

contract("a job's state follows it from its delay to its result", async (mq) => {
  await mq.putGroup("t", "g");
  const { id, dueAt } = await mq.send("t", "x", { delay: "1h" });
  const job = () => mq.job("t", "g", id);
  assert.deepEqual(await job(), { id, state: "delayed", attempt: 0, dueAt });
  assert.deepEqual(await mq.promote("t", "g", id), { id, state: "waiting", attempt: 0 });
  const [first] = await take(mq, { worker: "wörker 1" });
  await mq.settle("t", "g", { extend: [{ receipt: first.receipt, progress: 1 }] });
  await mq.settle("t", "g", { extend: [{ receipt: first.receipt, lease: "1m", progress: { step: 2 } }] });
  const progress = { step: 2 };
  assert.deepEqual(await job(), { id, state: "leased", attempt: 1, worker: "wörker 1", progress });
  await mq.settle("t", "g", { retry: [{ receipt: first.receipt, delay: "1h", error: "no" }] });
  const { dueAt: retryAt, ...retrying } = await job();
  assert.deepEqual(retrying, { id, state: "retrying", attempt: 1, lastError: "no", progress });
  assert.ok(retryAt >= dueAt);
  await mq.promote("t", "g", id);
  const [{ receipt }] = await take(mq);
  const result = { delay: "2w", max: null, to: "5", list: [[[[[[[[[[[[[[[[[[["é"]]]]]]]]]]]]]]]]]]] };
  for (const each of [result, "a repeat"])
    assert.deepEqual(await mq.settle("t", "g", { ack: [{ receipt, result: each }] }), { failed: [] });
  assert.deepEqual(await job(), { id, state: "done", attempt: 2, progress, result });
  assert.deepEqual(await mq.job("t", "g", id.toLowerCase()), await job());
  await refused(mq.promote("t", "g", id), "job_ended", /already done/);
  await refused(mq.removeJob("t", "g", id), "job_ended", /already done/);
  await refused(mq.cancel(id), "already_delivered");
  assert.equal((await mq.topic("t")).delayed, 0);
});

contract("each group has its own state and result, and one made again starts afresh", async (mq) => {
  const sent = await mq.sendBatch("t", [{ body: "a" }, { body: "b" }, { body: "c" }]);
  const [a, b, c] = await take(mq);
  await mq.settle("t", "g", {
    ack: [{ receipt: a.receipt, result: null }, b.receipt],
    dead: [{ receipt: c.receipt, error: "bad" }],
  });
  assert.deepEqual(await Promise.all(sent.map(({ id }) => mq.job("t", "g", id))), [
    { id: a.id, state: "done", attempt: 1, result: null },
    { id: b.id, state: "done", attempt: 1 },
    { id: c.id, state: "dead", attempt: 1, lastError: "bad" },
  ]);
  await mq.putGroup("t", "other");
  assert.equal(await stateOf(mq, a, "other"), "waiting");
  await mq.deleteGroup("t", "g");
  await refused(mq.job("t", "g", a.id), "group_not_found");
  await drain(mq);
  assert.deepEqual(await mq.job("t", "g", a.id), { id: a.id, state: "done", attempt: 1 });
  for (const id of [
    (await mq.send("u", "x")).id,
    "nonsense",
    (await mq.send("t", "x", { prepare: true })).id,
  ])
    await refused(mq.job("t", "g", id), "message_not_found");
});

contract("a job that its group will not run is skipped, and never done", async (mq) => {
  const before = await mq.send("t", "before", { tag: "x" });
  await mq.putGroup("t", "g", { from: "latest", tags: ["x"] });
  const [filtered, discarded, done, leased, blocked, other] = await mq.sendBatch("t", [
    { body: "filtered" },
    ...["p", "q", "k", "k", "r"].map((orderKey) => ({ body: orderKey, orderKey, tag: "x" })),
  ]);
  const cancelled = await mq.send("t", "x", { delay: "1h", tag: "x" });
  await mq.cancel(cancelled.id);
  const taken = await take(mq);
  await mq.settle("t", "g", {
    dead: [{ receipt: taken[0].receipt }],
    ack: [taken[1].receipt, taken[3].receipt],
  });
  await mq.discard("t", "g");
  const unseen = await mq.send("t", "x", { tag: "x" });
  await mq.seek("t", "g", { to: "latest" });
  for (const each of [before, filtered, discarded, leased, blocked, cancelled, unseen])
    assert.equal(await stateOf(mq, each), "skipped", `offset ${each.offset}`);
  for (const each of [done, other]) assert.equal(await stateOf(mq, each), "done");
});

contract("a job that retention took is expired, and one that was done is then forgotten", async (mq) => {
  const [done, leased, unseen] = await sendNamed(mq, "a b c");
  await drain(mq, 1);
  await take(mq, { max: 1 });
  const waiter = await waitFor(mq, unseen);
  await untilTimePasses(unseen.storedAt + 2);
  await mq.putTopic("t", { retention: 1 });
  await mq.clean();
  assert.equal((await waiter.answer).state, "expired");
  assert.equal(await stateOf(mq, unseen), "expired");
  assert.notEqual(await stateOf(mq, leased).catch(() => "forgotten"), "done");
  await refused(mq.job("t", "g", done.id), "message_not_found", /retention/);
});

contract("a wait answers when the job ends, however it ends, or else with its state", async (mq) => {
  await mq.putGroup("t", "g");
  const [done, dead, removed] = await sendNamed(mq, "a b c");
  const [delayed, cancelled] = await mq.sendBatch(
    "t",
    [1, 2].map((body) => ({ body, delay: "1h" })),
  );
  assert.equal((await mq.job("t", "g", done.id, { wait: 20 })).state, "waiting");
  const waits = [];
  for (const each of [done, dead, removed, delayed, cancelled]) waits.push((await waitFor(mq, each)).answer);
  await mq.removeJob("t", "g", removed.id);
  await mq.cancel(cancelled.id);
  await mq.promote("t", "g", delayed.id);
  const [a, b, late] = await take(mq);
  await mq.settle("t", "g", {
    ack: [
      { receipt: a.receipt, result: 1 },
      { receipt: late.receipt, result: 2 },
    ],
    dead: [{ receipt: b.receipt }],
  });
  assert.deepEqual(
    (await Promise.all(waits)).map(({ state, result }) => [state, result]),
    [
      ["done", 1],
      ["dead", undefined],
      ["skipped", undefined],
      ["done", 2],
      ["skipped", undefined],
    ],
  );
  const stop = new AbortController();
  const aborted = mq.job("t", "g", (await mq.send("t", "x")).id, { wait: "1m", signal: stop.signal });
  stop.abort(new Error("enough"));
  await assert.rejects(aborted, /enough/);
});

contract("a job that is put off uses no attempt, and keeps its place in its key", async (mq) => {
  await mq.putGroup("t", "g", { maxAttempts: 1 });
  const [{ id }] = await sendNamed(mq, "a1 a2", true);
  const [{ receipt }] = await take(mq);
  await mq.settle("t", "g", { release: [{ receipt, delay: "1h" }] });
  assert.deepEqual(await take(mq), []);
  assert.deepEqual(await listed(mq, "delayed"), [id]);
  await mq.promote("t", "g", id);
  const [again] = await take(mq);
  await mq.settle("t", "g", { release: [{ receipt: again.receipt, delay: 20 }] });
  assert.deepEqual(
    (await take(mq, { wait: "20s" })).map((each) => [each.text(), each.attempt]),
    [["a1", 1]],
  );
});

contract("a bad result or progress is refused, and nothing is settled", async (mq) => {
  await sendNamed(mq, "a b");
  const [a, b] = await take(mq);
  const large = "é".repeat(33_000);
  const deep = JSON.parse(`${"[".repeat(65)}${"]".repeat(65)}`);
  await refused(
    mq.settle("t", "g", { ack: [a.receipt, { receipt: b.receipt, result: large }] }),
    "invalid_request",
    /result is larger .*64 KiB/,
  );
  await refused(
    mq.settle("t", "g", { extend: [{ receipt: b.receipt, progress: large }] }),
    "invalid_request",
    /progress is larger/,
  );
  await refused(
    mq.settle("t", "g", { ack: [{ receipt: b.receipt, result: deep }] }),
    "invalid_request",
    /nested/,
  );
  await refused(
    mq.settle("t", "g", { ack: [{ receipt: b.receipt, result: 1n }] }),
    "invalid_request",
    /JSON/,
  );
  assert.equal((await mq.group("t", "g")).leased, 2);
  const result = "x".repeat(64 * 1024 - 2);
  await mq.settle("t", "g", {
    ack: [
      { receipt: a.receipt, result },
      { receipt: b.receipt, result: deep[0] },
    ],
  });
  assert.equal((await mq.job("t", "g", a.id)).result, result);
});

contract("jobs are listed by state, a page at a time", async (mq) => {
  await mq.putTopic("t", { queues: 2 });
  const sent = await sendNamed(mq, "a1 a2 a3 b1 c1 d1 e1 f1 g1 h1", true);
  const taken = await take(mq);
  const [late, ...idle] = await sendNamed(mq, "x:9 y z");
  await mq.removeJob("t", "g", late.id);
  const delayed = await mq.sendBatch(
    "t",
    ["3h", "1h", "2h"].map((delay) => ({ body: "x", delay })),
  );
  const of = (name) => taken.find((each) => each.text() === name);
  await mq.settle("t", "g", {
    ack: [of("b1").receipt],
    retry: [{ receipt: of("c1").receipt, delay: "1h", error: "later" }],
    dead: [{ receipt: of("d1").receipt }],
    release: [of("e1").receipt],
  });
  const idsOf = (messages) => messages.map(({ id }) => id);
  assert.deepEqual(await listed(mq, "delayed"), idsOf([delayed[1], delayed[2], delayed[0]]));
  for (const limit of [1, 2, 100])
    assert.deepEqual(
      (await listed(mq, "waiting", limit)).sort(),
      idsOf([sent[1], sent[2], of("e1"), ...idle]).sort(),
    );
  assert.deepEqual((await listed(mq, "leased")).sort(), idsOf(["a1", "f1", "g1", "h1"].map(of)).sort());
  assert.deepEqual(await listed(mq, "dead"), [of("d1").id]);
  assert.deepEqual((await mq.listJobs("t", "g", { state: "retrying" })).jobs, [
    await mq.job("t", "g", of("c1").id),
  ]);
  await refused(mq.listJobs("t", "g", { state: "done" }), "invalid_request", /delayed, waiting/);
  const { cursor } = await mq.listJobs("t", "g", { state: "leased", limit: 1 });
  await refused(mq.listJobs("t", "g", { state: "waiting", cursor }), "invalid_request", /cursor/);
});

contract("a job is removed from one group in any state, and its key moves on", async (mq) => {
  const [leased, blocked, , retrying, dead] = await sendNamed(mq, "a1 a2 a3 b1 c1", true);
  const taken = await take(mq);
  await mq.settle("t", "g", {
    retry: [{ receipt: taken[1].receipt, delay: "1h" }],
    dead: [{ receipt: taken[2].receipt }],
  });
  const [waiting, urgent] = await sendNamed(mq, "x y:9 z");
  const delayed = await mq.send("t", "late", { delay: "1h" });
  const removed = [leased, blocked, retrying, dead, waiting, urgent, delayed];
  for (const { id } of [...removed, ...removed]) await mq.removeJob("t", "g", id);
  assert.equal(await lagOf(mq), 2);
  assert.deepEqual(await listed(mq, "delayed"), []);
  const { failed } = await mq.settle("t", "g", {
    extend: [{ receipt: taken[0].receipt }],
    ack: [taken[0].receipt],
  });
  assert.equal(failed.length, 2);
  await mq.putGroup("t", "other");
  await mq.promote("t", "other", delayed.id);
  assert.deepEqual([await stateOf(mq, delayed), await lagOf(mq)], ["skipped", 2]);
  assert.equal(await drain(mq), "a3 z");
  for (const each of removed) assert.equal(await stateOf(mq, each), "skipped");
  const { lag, dead: deadCount, expired } = await mq.group("t", "g");
  assert.deepEqual([lag, deadCount, expired], [0, 0, 0]);
  assert.deepEqual(bodies(await take(mq, {}, "other")), ["y", "a1", "b1", "c1", "x", "z", "late"]);
});

contract("the workers that gave a name are listed, with what they hold", async (mq) => {
  await sendNamed(mq, "a b c");
  const held = await take(mq, { max: 2, worker: "busy" });
  await take(mq);
  const idle = take(mq, { worker: "<idle>", wait: "20s" });
  await untilPollWaits("t");
  const workers = await mq.workers("t", "g");
  assert.deepEqual(
    workers.map(({ name, leased }) => [name, leased]),
    [
      ["<idle>", 0],
      ["busy", 2],
    ],
  );
  assert.ok(workers.every(({ lastSeenAt }) => lastSeenAt >= held[0].storedAt));
  await mq.send("t", "d");
  await ack(mq, [...held, ...(await idle)]);
  assert.deepEqual(
    (await mq.workers("t", "g")).map(({ leased }) => leased),
    [0, 0],
  );
  await refused(take(mq, { worker: "x".repeat(201) }), "invalid_request", /200/);
});

contract("a key finds a delayed message, once, until it is cancelled", async (mq) => {
  const keys = ["k"];
  const [, late, , cancelled] = await mq.sendBatch("t", [
    { body: "a", keys },
    { body: "late", keys, delay: "1h" },
    { body: "b", keys },
    { body: "cancelled", keys, delay: "1h" },
    { body: "another", keys: ["x"], delay: "1h" },
  ]);
  await mq.send("u", "elsewhere", { keys, delay: "1h" });
  await mq.cancel(cancelled.id);
  const found = await mq.find("t", { key: "k" });
  assert.deepEqual(
    found.messages.map((each) => [each.text(), each.offset, each.dueAt]),
    [
      ["a", 0, undefined],
      ["late", -1, late.dueAt],
      ["b", 1, undefined],
    ],
  );
  for (const [order, expected] of [
    ["oldest", "a late b"],
    ["newest", "b late a"],
  ]) {
    const pages = await Array.fromAsync(
      pagesOf((cursor) => mq.find("t", { key: "k", order, limit: 1, cursor })),
    );
    assert.equal(pages.flatMap(texts).join(" "), expected);
  }
  await mq.putGroup("t", "g");
  await mq.promote("t", "g", late.id);
  assert.deepEqual(texts(await mq.find("t", { key: "k" })), ["a", "b", "late"]);
});

contract(
  "after a seek back, a job's old result is gone with its new run, and a dead letter can be removed",
  async (mq) => {
    const [done, dead] = await sendNamed(mq, "a b");
    const [a, b] = await take(mq);
    await mq.settle("t", "g", { ack: [{ receipt: a.receipt, result: 1 }], dead: [{ receipt: b.receipt }] });
    await mq.seek("t", "g", { to: "earliest" });
    await mq.removeJob("t", "g", dead.id);
    assert.equal(await drain(mq), "a");
    assert.deepEqual(await mq.job("t", "g", done.id), { id: done.id, state: "done", attempt: 1 });
    assert.equal(await stateOf(mq, dead), "skipped");
  },
);

contract("a dead letter that succeeds after a seek back is done, and leaves the list", async (mq) => {
  const [{ id }, sought] = await sendNamed(mq, "a b");
  await mq.settle("t", "g", { dead: (await take(mq)).map(({ receipt }) => ({ receipt })) });
  await mq.seek("t", "g", { to: "earliest" });
  const [{ receipt }] = await take(mq, { max: 1 });
  for (const _ of [1, 2])
    assert.deepEqual(await mq.settle("t", "g", { ack: [{ receipt, result: 1 }] }), { failed: [] });
  assert.deepEqual(await mq.job("t", "g", id), { id, state: "done", attempt: 1, result: 1 });
  await mq.seek("t", "g", { to: "latest" });
  assert.deepEqual(await mq.redrive("t", "g"), { redriven: 1 });
  assert.equal(await drain(mq), "b");
  assert.equal(await stateOf(mq, sought), "done");
});

contract("a job's state goes by the tags that its group had when it came to it", async (mq) => {
  const sendBoth = () =>
    mq.sendBatch(
      "t",
      ["x", "y"].map((tag) => ({ body: tag, tag })),
    );
  const sent = [];
  for (const tags of [["x"], ["y"], []]) {
    await mq.putGroup("t", "g", { tags });
    sent.push(...(await sendBoth()));
    await drain(mq);
  }
  assert.deepEqual(await Promise.all(sent.map((each) => stateOf(mq, each))), [
    "done",
    "skipped",
    "skipped",
    "done",
    "done",
    "done",
  ]);
});

contract("a job that every group has removed frees its idempotency key", async (mq) => {
  for (const group of ["g", "other"]) await mq.putGroup("t", group);
  for (const options of [{ idempotencyKey: "now" }, { idempotencyKey: "later", delay: "1h" }]) {
    const { id } = await mq.send("t", "x", options);
    await take(mq);
    await mq.removeJob("t", "g", id);
    assert.equal((await mq.send("t", "x", options)).id, id);
    await mq.removeJob("t", "other", id);
    const next = await mq.send("t", "y", options);
    assert.notEqual(next.id, id);
    assert.equal((await mq.send("t", "y", options)).id, next.id);
  }
});

contract("removing a delayed job from a work queue's only group cancels it", async (mq) => {
  await mq.putTopic("t", { keepUnconsumed: true });
  await mq.putGroup("t", "g");
  const sent = await mq.send("t", "x", { delay: "1h" });
  for (const _ of [1, 2]) await mq.removeJob("t", "g", sent.id);
  assert.deepEqual([await stateOf(mq, sent), (await mq.topic("t")).delayed], ["skipped", 0]);
});

contract("a delayed job is found, and can be removed, at the moment that it falls due", async (mq) => {
  await mq.putGroup("t", "g");
  const follow = async (delay) => {
    const sent = await mq.send("t", "x", { delay });
    await until(async () => (await Promise.all([1, 2, 3].map(() => stateOf(mq, sent)))).includes("waiting"));
    await mq.removeJob("t", "g", sent.id);
    await mq.removeJob("t", "g", (await mq.send("t", "x", { delay })).id);
  };
  await Promise.all(Array.from({ length: 40 }, (_, n) => follow(1 + n)));
  await until(async () => (await mq.topic("t")).delayed === 0);
  assert.deepEqual(await take(mq), []);
});
