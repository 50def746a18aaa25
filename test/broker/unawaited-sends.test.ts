import assert from "node:assert/strict";
import { test } from "node:test";
import { connect } from "../../src/client/connect.ts";
import { MIB } from "../../src/runtime/units.ts";
import { PATIENT, startBroker } from "../support/server.ts";
import { readAll } from "../support/store.ts";

const WAYS = {
  "plain sends": (mq, body) => mq.send("t", body),
  batches: (mq, body) => mq.sendBatch("t", [{ body }]),
  "separate messages": async (mq, body) => {
    const [result] = await mq.sendEach("t", [{ body, queue: 0 }]);
    if (result instanceof Error) throw result;
  },
  "sends with idempotency keys": (mq, body, n) => mq.send("t", body, { idempotencyKey: `k${n}` }),
  "sends behind a look-up": (mq, body, n) => mq.send("t", body, n === 0 ? { idempotencyKey: "k" } : {}),
};

for (const [way, send] of Object.entries(WAYS)) {
  test(`of a flood of ${way}, the first are stored in order and the rest refused`, PATIENT, async () => {
    await using broker = await startBroker();
    const { mq } = broker;
    await mq.putTopic("t", { queues: 1 });
    // Leaves 8 of the 256 MiB, which spares the test from writing the rest.
    const { backlog } = mq.store.writer;
    backlog.add(248 * MIB);
    const body = new Uint8Array(MIB);
    const sends = Array.from({ length: 40 }, (_, n) => send(mq, body.fill(n), n));
    assert.ok(backlog.bytes <= 257 * MIB, `${backlog.bytes} bytes wait`);
    const codes = (await Promise.allSettled(sends)).map(({ reason }) => reason?.code);
    const stored = (await readAll(mq, "t")).map((message) => message.body.at(-1));
    assert.ok(stored.length >= 8 && stored.length < 40, `${stored.length} were stored`);
    assert.deepEqual(stored, [...stored.keys()]);
    assert.deepEqual(
      codes,
      codes.map((_, n) => (n < stored.length ? undefined : "overloaded")),
    );
    assert.equal(backlog.bytes, 248 * MIB);
    await send(mq, body, 40);
  });
}

test("20,000 sends made at once are all stored, in order", PATIENT, async () => {
  await using broker = await startBroker();
  const sent = await Promise.all(Array.from({ length: 20_000 }, () => broker.mq.send("t", "x".repeat(1000))));
  assert.ok(sent.every(({ offset }, n) => offset === n));
});

test("a client takes 256 MiB of unanswered sends, and more once they are answered", PATIENT, async () => {
  let takenBytes = 0;
  const fetch = (_, { body }) => {
    takenBytes += body.length;
    return Response.json({ code: "forbidden", detail: "Not here" }, { status: 403 });
  };
  await using mq = connect("http://127.0.0.1:7480", { fetch });
  const body = new Uint8Array(4 * MIB);
  const sends = Array.from({ length: 70 }, (_, n) =>
    n % 2 ? mq.send("t", body) : mq.sendBatch("t", [{ body }]),
  );
  const codes = (await Promise.allSettled(sends)).map(({ reason }) => reason.code);
  assert.deepEqual(codes, [...Array(64).fill("forbidden"), ...Array(6).fill("overloaded")]);
  assert.ok(takenBytes < 257 * MIB);
  await assert.rejects(mq.send("t", body), { code: "forbidden" });
});
