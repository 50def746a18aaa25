import assert from "node:assert/strict";
import { test } from "node:test";
import { BodyBudget, BodyReader } from "../../src/http/request-body.ts";
import { MIB } from "../../src/runtime/units.ts";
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
