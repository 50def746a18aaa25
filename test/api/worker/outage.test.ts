import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";
import { freePort } from "../../../scripts/serving.ts";
import { connect } from "../../../src/client/index.ts";
import { createApp } from "../../../src/http/index.ts";
import { rig } from "../../support/rig.ts";
import {
  listenFor,
  PATIENT,
  scratchDir,
  serve,
  startBroker,
  startServer,
  until,
} from "../../support/server.ts";
import { aborted, numbered, startWorker, untilGroup } from "./support.ts";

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
  let mended = { promise: Promise.resolve() };
  const through = async (address, init) => {
    await Promise.race([mended.promise, aborted(init.signal)]);
    return fetch(address, init);
  };
  return {
    mq: connect(url, { fetch: through }),
    cut() {
      mended = Promise.withResolvers();
    },
    mend: () => mended.resolve(),
  };
}

test("a lease that cannot be renewed aborts, and returning then acknowledges nothing", PATIENT, async () => {
  await using broker = await rig();
  await using server = listenFor(broker.mq);
  const network = cutOff(server.url);
  await using mq = network.mq;
  await mq.send("t", "job");
  const gate = Promise.withResolvers();
  const runs = [];
  const handler = ({ attempt, receipt }, { signal }) =>
    runs.push({ attempt, receipt, signal }) && gate.promise;
  const options = { lease: 900, backoff: { initial: 1 }, onError() {} };
  await using worker = startWorker(mq, broker.clock, handler, options);
  await until(() => runs.length > 0);
  network.cut();
  await broker.clock.advance(899);
  assert.equal(runs[0].signal.aborted, false);
  await broker.clock.advance(1);
  assert.equal(runs[0].signal.reason.code, "lease_lost");

  // The renewal arrives at last. Whatever the broker makes of it has run out before the handler returns.
  network.mend();
  await until(() => worker.settled.length > 0);
  await broker.clock.advance(1000);
  gate.resolve();
  await until(() => worker.settled.some(({ ack }) => ack?.length > 0));
  assert.deepEqual(
    runs.map(({ attempt, signal }) => [attempt, signal.aborted]),
    [
      [1, true],
      [2, false],
    ],
  );
  assert.deepEqual(
    worker.settled.flatMap(({ ack = [] }) => ack),
    [runs[1].receipt],
  );
  await untilGroup(mq, { lag: 0 });
});

test("stop ends although the broker never answers", PATIENT, async () => {
  await using server = await startServer();
  const network = cutOff(server.url);
  await using mq = network.mq;
  await mq.send("t", "job");
  const ran = Promise.withResolvers();
  const worker = mq.consume("t", "g", () => ran.resolve(network.cut()));
  await ran.promise;
  await worker.stop({ timeout: 10 });
  assert.equal((await server.mq.group("t", "g")).leased, 1);
  network.mend();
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
