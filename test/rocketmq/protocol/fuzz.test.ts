/** Whatever one connection does costs that connection alone. */
import assert from "node:assert/strict";
import { after, test } from "node:test";
import fc from "fast-check";
import { REQUEST } from "../../../src/rocketmq/protocol/codes.ts";
import { BadFrame, FrameReader } from "../../../src/rocketmq/protocol/frame.ts";
import { PATIENT, until } from "../../support/server.ts";
import { captureWarnings } from "../../support/warnings.ts";
import { batchOf, frameOf, startRig } from "./support.ts";

const seed = 8;
const rig = await startRig();
const opaqueState = await rig.client();
after(() => rig[Symbol.asyncDispose]());

async function assertServing() {
  assert.equal((await opaqueState.send("opaqueState", "x")).code, 0);
}

const sound = fc.record({
  code: fc.integer({ min: 0, max: 400 }),
  extFields: fc.dictionary(fc.stringMatching(/^[a-z]{1,9}$/), fc.string({ unit: "grapheme" }), {
    noNullPrototype: true,
  }),
  body: fc.uint8Array({ maxLength: 300 }),
  binary: fc.boolean(),
});
const bytesOf = ({ body, binary, ...header }) => frameOf(header, body, binary);

test("frames come out the same wherever the stream is cut", () => {
  const property = fc.property(
    fc.array(sound),
    fc.array(fc.integer({ min: 1, max: 200 }), { minLength: 1 }),
    (frames, cuts) => {
      const stream = Buffer.concat(frames.map(bytesOf));
      const reader = new FrameReader();
      const read = [];
      for (let at = 0, turn = 0; at < stream.length; turn++) {
        const chunk = stream.subarray(at, at + cuts[turn % cuts.length]);
        read.push(...reader.read(chunk));
        at += chunk.length;
      }
      assert.deepEqual(
        read.map(({ code, fields, body, isBinary }) => ({
          code,
          extFields: fields,
          body: new Uint8Array(body),
          binary: isBinary,
        })),
        frames.map((frame) => ({ ...frame })),
      );
    },
  );
  fc.assert(property, { seed, numRuns: 200 });
});

test("a damaged frame is read, waited for or called bad, and nothing else", () => {
  let bad = 0;
  const property = fc.property(
    sound,
    fc.array(fc.tuple(fc.nat(60), fc.nat(255)), { minLength: 1, maxLength: 3 }),
    (frame, flips) => {
      const bytes = bytesOf(frame);
      for (const [at, value] of flips) bytes[at % bytes.length] = value;
      try {
        Array.from(new FrameReader().read(bytes));
      } catch (error) {
        assert.ok(error instanceof BadFrame, String(error));
        bad++;
      }
    },
  );
  fc.assert(property, { seed, numRuns: 2000 });
  assert.ok(bad > 500);
});

test("a huge length, a bad header, gRPC or TLS closes that connection, and the log says why", async () => {
  using logs = captureWarnings();
  const json = (text) =>
    Buffer.concat([Buffer.of(0, 0, 0, text.length + 4, 0, 0, 0, text.length), Buffer.from(text)]);
  const cases = [
    [Buffer.from("7fffffff00", "hex"), /frame of 2147483651 bytes/],
    [Buffer.from("00000000", "hex"), /frame of 4 bytes/],
    [Buffer.from("0000000600ffffff0000", "hex"), /impossible length/],
    [Buffer.from("00000006010000020000", "hex"), /cut short/],
    [json("null"), /not the JSON/],
    [json('{"code":"x"}'), /not integers/],
    [json('{"code":10,"extFields":{"a":{}}}'), /not the JSON/],
    ["PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", /gRPC proxy is not supported/],
    [Buffer.from("1603010200", "hex"), /TLS/],
  ];
  for (const [bytes, reason] of cases) {
    const client = await rig.client();
    client.socket.write(bytes);
    await until(() => client.isClosed);
    assert.match(logs.lines.at(-1), reason);
  }
  await assertServing();
});

test("frames that claim 16 MiB and never come take no such memory, and a cut send stores nothing", async () => {
  const before = process.memoryUsage().arrayBuffers;
  const readers = Array.from({ length: 50 }, () => new FrameReader());
  for (const reader of readers) assert.deepEqual([...reader.read(Buffer.from("00fffff0000000", "hex"))], []);
  assert.ok(process.memoryUsage().arrayBuffers - before < 16 * 2 ** 20 && readers.length > 0);
  const client = await rig.client();
  client.socket.end(client.frame(310, client.sendFields("cut"), "body").subarray(0, -1));
  await until(() => client.isClosed);
  await assertServing();
  await assert.rejects(rig.mq.topic("cut"), { code: "topic_not_found" });
});

test("any request with odd fields is answered, and never by an unexpected failure", PATIENT, async () => {
  using logs = captureWarnings();
  const client = await rig.client();
  const sent = await client.send("t", "x", { UNIQ_KEY: "ID" });
  const logOffset = Number.parseInt(sent.fields.msgId.slice(-16), 16);
  const queue = {
    topic: "t",
    queueId: 0,
    group: "g",
    groupName: "g",
    producerGroup: "makers",
    key: "ID",
    offset: logOffset,
  };
  const times = { timestamp: 0, beginTimestamp: 0, endTimestamp: 1, maxNum: 1, suspendTimeoutMillis: 0 };
  const rest = {
    readQueueNums: 4,
    writeQueueNums: 4,
    perm: 6,
    delayLevel: 0,
    commitLogOffset: logOffset,
    commitOrRollback: 8,
  };
  const usual = {
    ...client.sendFields("t"),
    ...client.pullFields("t", "g", 0),
    ...queue,
    ...times,
    ...rest,
    j: 0,
    l: 1,
  };
  const odd = fc.constantFrom(
    ...[
      undefined,
      "",
      "-1",
      "1",
      "1.5",
      "1e300",
      "-1e300",
      "4294967296",
      "9223372036854775807",
      "NaN",
      "true",
    ],
    ...[
      "__proto__",
      "%RETRY%g",
      "%DLQ%g",
      "%RETRY%",
      "%DLQ%../x",
      "rmq_sys_keel_kept",
      "x".repeat(300),
      "\ud800\0",
    ],
    ...[
      "\x02\x01",
      "DELAY\x01-1",
      "TRAN_MSG\x01true",
      "RETRY_TOPIC\x01t",
      `RETRY_TOPIC\x01t\x02k\x01${"v".repeat(31_980)}`,
    ],
  );
  const bodies = fc.constantFrom(
    "",
    "null",
    "[]",
    '{"clientID":1}',
    '{"clientID":"c","consumerDataSet":[null]}',
    batchOf([{ body: "x" }]),
  );
  const names = Object.keys(usual).filter((name) => name !== "suspendTimeoutMillis");
  const property = fc.asyncProperty(
    fc.constantFrom(...Object.values(REQUEST).filter((code) => code !== REQUEST.deleteTopic)),
    fc.dictionary(fc.constantFrom(...names), odd, { maxKeys: 12, size: "max" }),
    bodies,
    async (code, changes, body) => {
      assert.equal(typeof (await client.ask(code, { ...usual, ...changes }, body)).code, "number");
      assert.deepEqual(
        logs.lines.splice(0).filter((line) => !/is a dead letter of|^Refused RocketMQ/.test(line)),
        [],
      );
    },
  );
  await fc.assert(property, { seed, numRuns: 1000 });
  await assertServing();
});

test("a client that never reads is given no more than its socket holds, and loses nothing if it starts to", async () => {
  const deaf = await rig.client();
  await rig.mq.putTopic("large", { queues: 1 });
  const delivered = async () => (await rig.mq.status()).totals.delivered;
  const before = await delivered();
  const pulls = Array.from({ length: 150 }, () =>
    deaf.ask(11, deaf.pullFields("large", "g", 0, { sysFlag: 6 })),
  );
  await deaf.ok(105, { topic: "large" });
  deaf.socket.pause();
  await rig.mq.send("large", Buffer.alloc(500_000));
  for (let turn = 0; turn < 50; turn++) await assertServing();
  assert.ok((await delivered()) - before < 75);
  deaf.socket.resume();
  assert.ok((await Promise.all(pulls)).every(({ body }) => body.length > 500_000));
});

test("only so many pulls are held for one connection", async () => {
  const greedy = await rig.client();
  await rig.mq.putTopic("quiet", { queues: 1 });
  const fields = greedy.pullFields("quiet", "g", 0, { sysFlag: 6 });
  const pulls = Array.from({ length: 20 }, () => greedy.ask(11, fields, Buffer.alloc(2 ** 20)));
  assert.equal((await Promise.race(pulls)).code, 2);
  await greedy.ok(105, { topic: "quiet" });
});

test("only so many subscriptions are kept for one connection", async () => {
  await using rig = await startRig();
  const [greedy, other] = [await rig.client(), await rig.client()];
  const large = Object.fromEntries(Array.from({ length: 300 }, (_, at) => [`t${at}`, "x".repeat(32_000)]));
  const codes = [];
  for (const group of ["a", "a", "b", "c"]) codes.push((await greedy.join("greedy", group, large)).code);
  assert.deepEqual([codes, (await other.join("other", "c", { t0: "*" })).code], [[0, 0, 0, 1], 0]);
});
