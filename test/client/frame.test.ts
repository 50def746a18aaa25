import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { FRAME_TYPE, Frame, FrameWriter } from "../../src/client/frame.ts";
import { createApp } from "../../src/http/index.ts";
import { PATIENT, startBroker } from "../support/server.ts";

function frameOf(...messages) {
  const frame = new FrameWriter();
  for (const [body, fields = {}] of messages) frame.add(body, JSON.stringify(fields));
  return frame.finish();
}

const post = (app, route, body) =>
  app.request(`/v1/topics/t/${route}`, { method: "POST", body, headers: { "content-type": FRAME_TYPE } });

test("a frame has the documented bytes", () => {
  const head = Buffer.from('{"fields":[{},{"tag":"a"}]}').toString("hex");
  const entries = "00000000 00000002 c3a9 00000001 00000001 ff 00000000 00000000";
  assert.equal(
    frameOf(["é"], [Uint8Array.of(0xff), { tag: "a" }], [""]).toHex(),
    `4b4d5101 00000003 0000001b ${entries} ${head}`.replaceAll(" ", ""),
  );
});

test("any bodies and fields come back as they went in", () => {
  const body = fc.oneof(fc.uint8Array({ maxLength: 2000, size: "max" }), fc.string({ unit: "grapheme" }));
  const check = (messages) => {
    const frame = new Frame(frameOf(...messages));
    assert.equal(frame.count, messages.length);
    for (const [index, [content, fields]] of messages.entries()) {
      assert.equal(frame.body(index).toHex(), Buffer.from(content).toString("hex"));
      assert.deepEqual(frame.fields(index), { ...fields });
    }
  };
  fc.assert(fc.property(fc.array(fc.tuple(body, fc.record({ tag: fc.string() }))), check), { seed: 1 });
});

test(
  "a frame that is cut, padded or damaged is a 400 that writes nothing, or else is whole",
  PATIENT,
  async () => {
    await using broker = await startBroker({ flush: "async" });
    const app = createApp(broker.mq);
    const whole = frameOf(["one", { keys: ["k"] }], ["two"], ["three", { tag: "a", properties: { p: "q" } }]);
    const stored = async () => (await broker.mq.topic("t")).queues[0].maxOffset;
    assert.equal((await post(app, "batch", whole)).status, 201);
    const cuts = Array.from(whole, (_, length) => whole.subarray(0, length));
    for (const bytes of [...cuts, Uint8Array.of(...whole, 0x20), whole.with(3, 2)]) {
      for (const route of ["batch", "each"]) assert.equal((await post(app, route, bytes)).status, 400);
    }
    assert.equal(await stored(), 3);
    const damage = fc.array(fc.tuple(fc.nat(whole.length - 1), fc.nat(255)), { minLength: 1, maxLength: 3 });
    const check = async (changes) => {
      const before = await stored();
      const { status } = await post(
        app,
        "batch",
        changes.reduce((bytes, [at, byte]) => bytes.with(at, byte), whole),
      );
      assert.deepEqual([status, (await stored()) - before], status === 201 ? [201, 3] : [400, 0]);
    };
    await fc.assert(fc.asyncProperty(damage, check), { seed: 2, numRuns: 1500 });
  },
);

test("a small frame cannot ask for unbounded work by sharing large fields", async () => {
  await using broker = await startBroker();
  const frame = new FrameWriter();
  const fields = JSON.stringify({ tag: "x".repeat(100_000) });
  for (let n = 0; n < 1000; n++) frame.add("", fields);
  assert.equal((await post(createApp(broker.mq), "each", frame.finish())).status, 413);
});
