import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";
import { freePort } from "../../../scripts/serving.ts";
import { connect } from "../../../src/client/index.ts";
import { createApp } from "../../../src/http/index.ts";
import { PATIENT, scratchDir, serve, startBroker, startServer, until } from "../../support/server.ts";
import { aborted, numbered, untilGroup } from "./support.ts";

test("a worker waits for the executable, and rides out its kill -9", PATIENT, async () => {
  using dir = scratchDir();
  const port = await freePort();
  const start = () => serve(["--dir", dir.path, "--port", String(port)]);
  await using mq = connect(`http://127.0.0.1:${port}`);
  const gate = Promise.withResolvers();
  const [seen, troubles] = [[], []];
  const handler = (message) => seen.push({ body: message.json() }) > 20 && gate.promise;
  const worker = mq.consume("t", "g", handler, {
    concurrency: 4,
    onError: (error) => troubles.push(error.code),
  });
  await using first = await start();
  await mq.sendBatch("t", numbered(100));
  await until(() => seen.length === 24);
  await first[Symbol.asyncDispose]();
  gate.resolve();
  await using _second = await start();
  await untilGroup(mq, { lag: 0, dead: 0 });
  await worker.stop();
  assert.deepEqual(seen, numbered(100), "leases outlive the broker, so nothing ran twice");
  assert.deepEqual(
    troubles.filter((code) => code !== "unreachable" && code !== "outcome_unknown"),
    [],
  );
});

/** A client whose requests go unanswered from `cut` until `mend`. */
function cutOff(url) {
  let line = { promise: Promise.resolve() };
  const through = async (address, init) => {
    await Promise.race([line.promise, aborted(init.signal)]);
    return fetch(address, init);
  };
  return {
    mq: connect(url, { fetch: through }),
    cut() {
      line = Promise.withResolvers();
    },
    mend: () => line.resolve(),
  };
}

test("a lease that cannot be renewed aborts, and returning then acknowledges nothing", PATIENT, async () => {
  await using server = await startServer();
  const line = cutOff(server.url);
  await using mq = line.mq;
  await mq.send("t", "job");
  const runs = [];
  const handler = async ({ attempt }, { signal }) => {
    if (attempt === 1) {
      line.cut();
      await aborted(signal);
      line.mend();
    }
    runs.push([attempt, signal.reason?.code]);
  };
  mq.consume("t", "g", handler, { lease: 400, backoff: { initial: 1 }, onError() {} });
  await untilGroup(server.mq, { lag: 0 });
  assert.deepEqual(runs, [
    [1, "lease_lost"],
    [2, undefined],
  ]);
});

test("stop ends although the broker never answers", PATIENT, async () => {
  await using server = await startServer();
  const line = cutOff(server.url);
  await using mq = line.mq;
  await mq.send("t", "job");
  const ran = Promise.withResolvers();
  const worker = mq.consume("t", "g", () => ran.resolve(line.cut()));
  await ran.promise;
  await worker.stop({ timeout: 10 });
  assert.equal((await server.mq.group("t", "g")).leased, 1);
  line.mend();
});

test("neither a worker nor an event reader spins on a broker that is draining", PATIENT, async () => {
  await using broker = await startBroker();
  await broker.mq.putGroup("t", "g");
  const app = createApp(broker.mq, { draining: AbortSignal.abort() });
  let requests = 0;
  const fetch = (url, init) => pause(0, ++requests).then(() => app.request(url, init));
  const mq = connect("http://localhost", { fetch });
  const startedAtMs = performance.now();
  mq.consume("t", "g", () => {});
  const reading = assert.rejects(Array.fromAsync(mq.events("t")), { code: "stopping" });
  await pause(500);
  await Promise.all([mq.close(), reading]);
  // A slow machine only lowers the rate.
  assert.ok(requests < 10 + (performance.now() - startedAtMs) / 15, `${requests} requests`);
});
