import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { BATCH_TRAILER } from "../../src/api/record/fields.ts";
import { IdSource, offsetInId } from "../../src/api/record/ids.ts";
import { decodeProperties, tagCodeOf } from "../../src/api/record/properties.ts";
import { Draft, RecordEncoder } from "../../src/store/format/encoder.ts";
import { StoredRecord } from "../../src/store/format/record.ts";
import { tagCodeOfRecord } from "../../src/store/format/tag-code.ts";
import { memoryOf } from "../../src/store/mapped/write-buffers.ts";

const PREFIX = "0001A1B2C3D4E5F6";
const PLACE = {
  topic: "orders",
  queueId: 3,
  queueOffset: 5,
  logOffset: 0x1_0000_0100,
  storedAt: 0x1b8_dac5_b400,
};
const MARGIN = 3;
const hex = (text) => Buffer.from(text.replace(/\s/g, ""), "hex");
const recordIn = (bytes) => new StoredRecord(memoryOf(bytes), 0);

function faultOf(bytes, logOffset, foreign = false, record = recordIn(bytes)) {
  return record.headerFault(logOffset, bytes.length) ?? record.contentFault(foreign);
}

function decode(bytes, logOffset = PLACE.logOffset, foreign = false) {
  const record = recordIn(bytes);
  assert.equal(faultOf(bytes, logOffset, foreign, record), undefined);
  return record;
}

/** Encodes into dirty memory, so that a byte left unwritten or written outside the record shows. */
function encode(draft, { topic, queueId, queueOffset, logOffset, storedAt }, batchBytes = 0) {
  const size = draft.sizeUnder(topic.length) + (batchBytes ? BATCH_TRAILER.sizeBytes : 0);
  Object.assign(draft, { size, queueOffset, logOffset });
  const memory = memoryOf(Buffer.alloc(size + 2 * MARGIN, 0xee));
  const to = { topicBytes: Buffer.from(topic), queueId };
  new RecordEncoder(PREFIX).encode(memory, MARGIN, draft, to, storedAt, batchBytes);
  assert.equal(
    memory.bytes.toString("hex", 0, MARGIN) + memory.bytes.toString("hex", MARGIN + size),
    "e".repeat(12),
  );
  return memory.bytes.subarray(MARGIN, -MARGIN);
}

test("a record's bytes", () => {
  const header = hex(`000000b2 daa320a7 4bf43926 00000003 00000000 0000000000000005 0000000100000100 00000000
    000001b8dac5b400 7f000001 00000000 000001b8dac5b400 7f000001 00000000 00000000 0000000000000000 00000009`);
  const rest = `123456789\x06orders\x00\x48TAGS\x01TagA\x02UNIQ_KEY\x01${PREFIX}0000000100000100\x02`;
  assert.deepEqual(
    encode(new Draft("123456789", new Map([["TAGS", "TagA"]])), PLACE),
    Buffer.concat([header, Buffer.from(`${rest}__CRC32#\x013892350101\x02`)]),
  );
});

test("the bytes of a record that has IPv6 hosts and starts a batch", () => {
  const origin = {
    flag: -2,
    sysFlag: 8,
    bornAt: 1,
    bornHost: { address: hex("20010db8000000000000000000000001"), port: 50000 },
    storeHost: { address: hex("00000000000000000000000000000001"), port: 10911 },
    reconsumeTimes: 2,
    preparedOffset: 64,
  };
  const header = hex(`000000a8 daa320a7 00000000 00000003 fffffffe 0000000000000005 0000000100000100 00000038
    0000000000000001 20010db8000000000000000000000001 0000c350
    000001b8dac5b400 00000000000000000000000000000001 00002a9f 00000002 0000000000000040 00000000`);
  const rest = "\x06orders\x00\x2fUNIQ_KEY\x01X\x02__kb\x017654321000\x02__CRC32#\x017184330671\x02";
  const bytes = encode(new Draft("", new Map([["UNIQ_KEY", "X"]]), origin), PLACE, 1_234_567);
  assert.deepEqual(bytes, Buffer.concat([header, Buffer.from(rest)]));
  assert.equal(decode(bytes).offsetId, "0000000000000000000000000000000100002A9F0000000100000100");
});

test("a V2 record from RocketMQ is read, and checked by its body alone", () => {
  const bytes = hex(`00000069 daa320ab 4bf43926 00000000 00000000 0000000000000000 0000000000000100 00000004
    0000000000000001 0a000002 00000001 0000000000000002 0a000001 00002a9f 00000000 0000000000000000
    00000009 313233343536373839 0001 74 0003 610162`);
  const { topic, properties, id, isQueued } = decode(bytes, 256, true);
  assert.deepEqual([topic, [...properties], isQueued], ["t", [["a", "b"]], false]);
  assert.equal(id, "0A00000100002A9F0000000000000100");
  assert.match(faultOf(bytes, 256), /record does not match its checksum/);
  bytes[90] ^= 1;
  assert.match(faultOf(bytes, 256, true), /body does not match its checksum/);
});

test("a tag code is Java's string hash, or in the schedule topic the due time", () => {
  assert.deepEqual([undefined, "TagA", "refund", "😀"].map(tagCodeOf), [0, 2598919, -934813832, 1772899]);
  const codeOf = (topic, level) =>
    tagCodeOfRecord(
      decode(
        encode(
          new Draft(
            "",
            new Map([
              ["DELAY", level],
              ["TAGS", "TagA"],
            ]),
          ),
          PLACE,
        ),
      ),
      topic,
    );
  assert.equal(codeOf("SCHEDULE_TOPIC_XXXX", "3"), PLACE.storedAt + 10_000);
  assert.equal(codeOf("SCHEDULE_TOPIC_XXXX", "99"), PLACE.storedAt + 7_200_000);
  assert.deepEqual([codeOf("SCHEDULE_TOPIC_XXXX", "0"), codeOf("orders", "3")], [2598919, 2598919]);
});

test("an id is the shard, the epoch's tag and the log offset", () => {
  assert.equal(new IdSource(1, "A1B2C3D4E5F6").idAt(0x1_0000_01ab), "0001A1B2C3D4E5F600000001000001AB");
  assert.deepEqual(["0001A1B2C3D4E5F600000001000001AB", "F".repeat(32), "12"].map(offsetInId), [
    0x1_0000_01ab,
    undefined,
    undefined,
  ]);
});

test("properties are read as RocketMQ reads them", () => {
  const text = "a\x011\x02\x01x\x02b\x01\x02c\x02d\x01e\x01f\x02a\x012";
  assert.deepEqual(Object.fromEntries(decodeProperties(text)), { a: "2", d: "e\x01f" });
});

const long = fc.maxSafeNat();
const word = fc.string({ unit: "grapheme", minLength: 1 });
const address = fc
  .constantFrom(4, 16)
  .chain((length) => fc.uint8Array({ minLength: length, maxLength: length }));
const host = fc.record({ address, port: fc.nat(65535) });
const records = fc.record({
  body: fc.oneof(fc.uint8Array({ maxLength: 300 }), fc.string({ unit: "binary" })),
  properties: fc.option(
    fc.array(fc.tuple(word, word), { maxLength: 4 }).map((pairs) => new Map(pairs)),
    { nil: undefined },
  ),
  origin: fc.option(
    fc.record({
      flag: fc.integer(),
      sysFlag: fc.nat(0x7ff),
      bornAt: long,
      bornHost: host,
      storeHost: host,
      reconsumeTimes: fc.nat(),
      preparedOffset: long,
    }),
    { nil: undefined, freq: 2 },
  ),
  place: fc.record({
    topic: fc.stringMatching(/^[\w%|-]{1,127}$/),
    queueId: fc.nat(),
    queueOffset: long,
    logOffset: long,
    storedAt: long,
  }),
  batchBytes: fc.oneof(fc.constant(0), fc.nat()),
});

test("any record decodes to what was encoded", () => {
  const ids = new IdSource(1, PREFIX.slice(4));
  const property = fc.property(records, ({ body, properties, origin, place, batchBytes }) => {
    const draft = new Draft(body, properties, origin);
    const bytes = encode(draft, place, batchBytes);
    const record = decode(bytes, place.logOffset);
    assert.deepEqual(Buffer.from(record.body), Buffer.from(body));
    assert.deepEqual(
      [record.size, record.id, record.batchBytes ?? 0],
      [bytes.length, ids.idAt(place.logOffset), batchBytes],
    );
    assert.equal(record.isBare, !properties?.size && !batchBytes);
    for (const [name, value] of Object.entries(place)) assert.equal(record[name], value, name);
    for (const [name, value] of properties ?? []) assert.equal(record.properties.get(name), value);
    if (!origin) return;
    for (const name of ["flag", "bornAt", "reconsumeTimes", "preparedOffset"])
      assert.equal(record[name], origin[name], name);
    assert.equal(record.sysFlag & ~0x30, origin.sysFlag & ~0x30);
    for (const name of ["bornHost", "storeHost"]) {
      assert.deepEqual(
        [...record[name].address, record[name].port],
        [...origin[name].address, origin[name].port],
      );
    }
  });
  fc.assert(property, { seed: 91, numRuns: 500 });
});

test("any flipped bit, and any cut, is a fault and never a throw", () => {
  const property = fc.property(records, ({ body, properties, origin, place, batchBytes }) => {
    const bytes = encode(new Draft(body, properties, origin), place, batchBytes);
    decode(bytes, place.logOffset);
    for (let at = 0; at < bytes.length; at++) {
      assert.ok(faultOf(bytes.subarray(0, at), place.logOffset), `cut at ${at}`);
      for (let bit = 1; bit < 256; bit *= 2) {
        bytes[at] ^= bit;
        assert.ok(faultOf(bytes, place.logOffset), `bit ${bit} of byte ${at}`);
        bytes[at] ^= bit;
      }
    }
  });
  fc.assert(property, { seed: 92, numRuns: 60 });
});

test("a producer's own id is read as it was given, even where it lies as keelmq's would", () => {
  const cases = [
    { UNIQ_KEY: "order-2026-000000001", TAGS: "urgent" },
    { UNIQ_KEY: "order-2026-000000001", KEYS: "user-7" },
    { UNIQ_KEY: "é".repeat(16) },
    { TAGS: "urgent", UNIQ_KEY: "A".repeat(32) },
  ];
  for (const given of cases) {
    for (const [batchBytes, foreign] of [
      [0, false],
      [0, true],
      [1000, false],
    ]) {
      const bytes = encode(new Draft("", new Map(Object.entries(given))), PLACE, batchBytes);
      const record = decode(bytes, PLACE.logOffset, foreign);
      assert.equal(record.id, given.UNIQ_KEY);
      assert.equal(tagCodeOfRecord(record, PLACE.topic), tagCodeOf(given.TAGS));
      if (given.KEYS) assert.equal(record.isBare, false);
    }
  }
});
