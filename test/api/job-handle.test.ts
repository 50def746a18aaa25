/** What the contract cannot show of `jobs()`: tokens, outages and long waits. */
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { connect } from "../../src/client/index.ts";
import { createApp } from "../../src/http/index.ts";
import { refused } from "../contract/suite.ts";
import { HOUR, rig } from "../support/rig.ts";
import { PATIENT, scratchDir, startServer, until } from "../support/server.ts";
import { untilPollWaits } from "../support/waiting.ts";
import { warningsOf } from "../support/warnings.ts";

test(
  "a token that may not put the topic goes on only if no job is known to be at risk",
  PATIENT,
  async () => {
    using dir = scratchDir();
    const tokenFile = join(dir.path, "tokens");
    writeFileSync(tokenFile, "token-of-the-sender send\ntoken-of-the-worker send,consume\n");
    await using server = await startServer({ app: { tokenFile } });
    await using sender = connect(server.url, { token: "token-of-the-sender" });
    await using worker = connect(server.url, { token: "token-of-the-worker" });
    const jobs = worker.jobs("guarded", { retention: "1h" });
    await refused(jobs.add(0), "forbidden", /no topic "guarded"/);

    const warnings = await warningsOf(async () => {
      for (const data of [1, 2]) await sender.jobs("guarded").add(data);
    });
    assert.match(warnings.join("\n"), /^This token may not read the topic guarded.*$/);
    await refused(jobs.add(0), "forbidden", /lacks keepUnconsumed/);
    await refused(jobs.work(assert.fail, { onError() {} }).ended, "forbidden", /lacks keepUnconsumed/);

    await server.mq.putTopic("guarded", { keepUnconsumed: true });
    jobs.work(({ data }) => data * 2);
    assert.equal(await (await jobs.add(3)).result(), 6);
  },
);

test("a failed setup is tried again, and a result outlasts a restart", PATIENT, async () => {
  await using broker = await rig();
  let [app, misses] = [undefined, 0];
  const fetch = async (url, init) => {
    if (app) return app.request(url, init);
    misses++;
    throw new Error("connect ECONNREFUSED");
  };
  await using mq = connect("http://127.0.0.1", { fetch });
  const jobs = mq.jobs("t");
  await refused(jobs.add(1), "unreachable");
  app = createApp(broker.mq);
  const job = await jobs.add(1);
  const result = job.result({ wait: "1h" });
  [app, misses] = [undefined, 0];
  await broker.restart();
  await until(() => misses > 0);
  await refused(job.result({ wait: 1 }), "timed_out", /broker is away/);
  app = createApp(broker.mq);
  broker.mq.jobs("t").work(() => "done");
  assert.equal(await result, "done");
});

test("a wait of an hour is made of few long polls, and a close ends it", PATIENT, async () => {
  await using broker = await rig();
  const { mq, clock } = broker;
  const [waits, ask] = [[], mq.job.bind(mq)];
  mq.job = (...args) => waits.push(args[3].wait) && ask(...args);
  const jobs = mq.jobs("t");
  const job = await jobs.add(1);
  const result = job.result({ wait: "1h" });
  clock.skip(HOUR / 2);
  await until(() => clock.advance(0).then(() => waits.length === 2));
  jobs.work(() => "late");
  assert.deepEqual([await result, waits], ["late", [30_000, 30_000]]);

  const ended = refused((await jobs.add(2, { delay: "1h" })).result(), "stopping");
  await mq.close();
  await ended;
});

test("a topic that is deleted under an idle worker is made again with its policy", PATIENT, async () => {
  await using server = await startServer();
  const jobs = server.mq.jobs("t", { maxAttempts: 3 });
  jobs.work(assert.fail, { onError() {} });
  await untilPollWaits("t");
  await server.mq.deleteTopic("t");
  await until(async () => (await server.mq.groups())[0]?.maxAttempts === 3);
  assert.equal((await server.mq.topic("t")).keepUnconsumed, true);
});

test("adds share one check in 5 s, which mends a deletion with no further call", PATIENT, async () => {
  await using broker = await rig();
  const { mq, clock } = broker;
  const jobs = mq.jobs("t");
  await jobs.add(0);
  await mq.deleteTopic("t");
  const [looks, topic] = [[], mq.topic.bind(mq)];
  mq.topic = (name) => looks.push(name) && topic(name);
  for (const data of [1, 2, 3]) await jobs.add(data);
  assert.deepEqual([looks, (await topic("t")).keepUnconsumed], [[], null]);
  await clock.advance(5000);
  await until(async () => (await mq.groups("t"))[0]?.lag === 3);
  assert.equal((await topic("t")).keepUnconsumed, true);
});
