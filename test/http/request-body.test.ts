import assert from "node:assert/strict";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { Share } from "../../src/runtime/peer-budget.ts";
import { MIB } from "../../src/runtime/units.ts";
import { BodyBudget, BodyReader } from "../../src/transport/request-body.ts";
import { ManualClock } from "../support/manual-clock.ts";

test("senders that declare large bodies and stall hold a quarter of the budget at most", async () => {
  const budget = new BodyBudget(8 * MIB, new ManualClock());
  const limit = { limitBytes: 4 * MIB, tooLarge: () => new Error("too large") };
  const post = (bytes, body) => {
    const reader = new BodyReader(budget);
    const init = { method: "POST", headers: { "content-length": `${bytes}` }, body, duplex: "half" };
    return reader.read(new Request("http://127.0.0.1/", init), limit).finally(() => reader.release());
  };
  const senders = [];
  const stalled = Array.from({ length: 20 }, () =>
    post(MIB, new ReadableStream({ start: (sender) => void senders.push(sender) })),
  );
  assert.equal(budget.usedBytes, 2 * MIB);
  assert.equal((await post(4 * MIB, new Uint8Array(4 * MIB))).length, 4 * MIB);
  for (const sender of senders) sender.error(new Error("hung up"));
  await Promise.all(stalled.map((reading) => assert.rejects(reading, { code: "invalid_request" })));
  assert.equal(budget.usedBytes, 0);
});

test("decoding stops where the budget ends, before the body's own limit is reached", async () => {
  const budget = new BodyBudget(MIB, new ManualClock());
  const limit = { limitBytes: 4 * MIB, tooLarge: () => new Error("too large") };
  const init = {
    method: "POST",
    headers: { "content-encoding": "gzip" },
    body: gzipSync(new Uint8Array(5 * MIB)),
  };
  // A body that is alone may pass the budget.
  budget.take(new Share(), 1);
  const reader = new BodyReader(budget);
  await assert.rejects(reader.read(new Request("http://127.0.0.1/", init), limit), { code: "overloaded" });
  reader.release();
  assert.equal(budget.usedBytes, 1);
});
