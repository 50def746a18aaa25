import assert from "node:assert/strict";
import { test } from "node:test";
import { textOrBytes } from "../../src/api/body.ts";
import { connect } from "../../src/client/index.ts";
import { contract, refused } from "../contract/suite.ts";
import { runCommand } from "../support/server.ts";
import { warningsOf } from "../support/warnings.ts";

const SECONDS = 1798300000;

contract(
  "a time in seconds is refused wherever a time is taken, and newer durations are read",
  async (mq) => {
    const { lease, backoff } = await mq.putGroup("t", "g", {
      from: 0,
      lease: "1h30m",
      backoff: { max: "2w" },
    });
    assert.deepEqual([lease, backoff.max], [54e5, 12096e5]);
    for (const call of [
      () => mq.send("t", "x", { at: SECONDS }),
      () => mq.sendBatch("t", [{ body: "x", at: new Date(SECONDS) }]),
      () => mq.seek("t", "g", { to: String(SECONDS) }),
      () => mq.putGroup("t", "h", { from: SECONDS }),
      () => mq.read("t", { since: SECONDS }),
      () => mq.find("t", { key: "k", until: SECONDS }),
      () => Array.fromAsync(mq.events("t", { from: SECONDS })),
    ])
      await refused(call(), "invalid_request", /looks like seconds/);
    await refused(mq.send("t", { ids: new Set([1]) }), "invalid_request", /body\.ids is a Set/);
  },
);

test("a command refuses a time in seconds with its cause", async () => {
  const { code, stderr } = await runCommand([
    "seek",
    "t",
    "g",
    String(SECONDS),
    "--url",
    "http://127.0.0.1:1",
  ]);
  assert.equal(code, 2);
  assert.match(stderr, /looks like seconds/);
});

test("a client writes durations as an older broker reads them, and leaves properties alone", async () => {
  const bodies = [];
  const fetch = async (_url, { body }) => {
    bodies.push(await new Response(body).text());
    return Response.json({ code: "forbidden", detail: "Not allowed; ask" }, { status: 403 });
  };
  const mq = connect("http://localhost", { fetch });
  await refused(mq.send("t", "x", { delay: "2w", properties: { delay: "2w" } }), "forbidden");
  await refused(mq.settle("t", "g", { retry: [{ receipt: "r", error: "1y", delay: "1y" }] }), "forbidden");
  await refused(mq.putGroup("t", "g", { lease: "1h30m", tags: ["2w"] }), "forbidden");
  assert.match(bodies[0], /"delay":"14d","properties":\{"delay":"2w"\}/);
  assert.deepEqual(bodies.slice(1), [
    '{"retry":[{"receipt":"r","error":"1y","delay":"365d"}]}',
    '{"lease":"90m","tags":["2w"]}',
  ]);
});

test("a value of which JSON would leave nothing is refused at any depth, with its place", () => {
  class Order {
    lines = new Map([[1, 2]]);
  }
  for (const [body, message] of [
    [[0, { "a b": [new Order()] }], /body\[1\]\["a b"\]\[0\]\.lines is a Map/],
    [{ ratio: Number.NaN, user: Promise.resolve() }, /body\.user is a Promise/],
    [{ failure: new Error("Lost") }, /body\.failure is an Error/],
    [{ bytes: new ArrayBuffer(1) }, /an ArrayBuffer/],
    ...Array(2).fill([{ text: "x".repeat(1000), pattern: /a/ }, /a RegExp/]),
    [new Set(), /it is a Set/],
  ])
    assert.throws(() => textOrBytes(body), { code: "invalid_request", message });
});

test("a value that JSON changes is stored so with one warning, and plain data with none", async () => {
  const withJson = Object.assign(new Set([1]), { toJSON: () => [1] });
  const plain = { a: {}, b: [null], c: undefined, d: new Date(0), e: withJson, f: Object.create(null) };
  const changed = [{ n: 1 / 0 }, { n: 1 / 0 }, [new Date(Number.NaN)], { s: new Set() }, { f() {} }];
  const warnings = await warningsOf(() => {
    for (const body of [plain, ...changed]) assert.equal(textOrBytes(body), JSON.stringify(body));
  });
  assert.deepEqual(warnings, [
    "A message's body.n is Infinity, which JSON stores as null",
    "A message's body[0] is an invalid Date, which JSON stores as null",
    "A message's body.s is a Set, which JSON stores as {}",
    "A message's body.f is a function, which JSON stores as nothing",
  ]);
});
