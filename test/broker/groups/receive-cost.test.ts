import assert from "node:assert/strict";
import { deflateSync } from "node:zlib";
import { Draft } from "../../../src/store/format/encoder.ts";
import { MIB, rig } from "../../support/rig.ts";
import { bodies, counts, NONE, settle, take, test } from "./support.ts";

const KEYS = 2000;
const ROUNDS = 5;

/** Counts the records read from queues, in all and at most within one turn of the event loop. */
function countReads({ store: { reader } }) {
  const reads = { total: 0, mostInOneTurn: 0 };
  const read = reader.read.bind(reader);
  let inThisTurn = 0;
  reader.read = async (...args) => {
    const page = await read(...args);
    if (inThisTurn === 0) setImmediate(() => (inThisTurn = 0));
    inThisTurn += page.records.length;
    reads.total += page.records.length;
    reads.mostInOneTurn = Math.max(reads.mostInOneTurn, inThisTurn);
    return page;
  };
  return reads;
}

/** Every key's first message has failed once, the cursor has passed the rest, and the broker has restarted. */
async function restartedWithBlockedKeys(options = {}) {
  const r = await rig({ segmentSize: "16MiB" });
  await r.mq.putGroup("t", "g", options);
  for (let round = 0; round < ROUNDS; round++) {
    const message = (_, key) => ({ body: `${round}`, orderKey: `k${key}`, tag: round === 2 ? "b" : "a" });
    await r.mq.sendBatch("t", Array.from({ length: KEYS }, message));
  }
  for (let heads = await take(r.mq); heads.length > 0; heads = await take(r.mq))
    await settle(r.mq, "retry", heads, { delay: "1m" });
  await r.restart();
  r.skip(60_000);
  return r;
}

for (const [scenario, options, arrange, expected] of [
  ["in the order they were sent", {}, (messages) => messages, "01234"],
  ["in reverse", {}, (messages) => messages.reverse(), "01234"],
  ["for a group with tags", { tags: ["a"] }, (messages) => messages, "0134"],
]) {
  test(`after a restart, messages behind many order keys take two reads each, ${scenario}`, async () => {
    await using r = await restartedWithBlockedKeys(options);
    const reads = countReads(r.mq);
    const seen = new Map();
    for (let messages = await take(r.mq); messages.length > 0; messages = await take(r.mq)) {
      for (const each of messages) seen.set(each.orderKey, (seen.get(each.orderKey) ?? "") + each.text());
      await settle(r.mq, "ack", arrange(messages));
      assert.ok(reads.total <= 2 * KEYS * ROUNDS, `${reads.total} records were read`);
    }
    assert.deepEqual([...seen.values()], Array(KEYS).fill(expected));
    assert.deepEqual(await counts(r.mq), NONE);
  });
}

test("a receive that searches a long way for a key's next message lets other work run", async () => {
  await using r = await rig({ segmentSize: "16MiB" });
  const batch = (count, orderKey) => r.mq.sendBatch("t", Array(count).fill({ body: orderKey, orderKey }));
  await batch(2, "rare");
  await batch(10_000, "common");
  await batch(1, "rare");
  const [head] = await take(r.mq);
  assert.deepEqual(await take(r.mq), []);
  await r.restart();
  await settle(r.mq, "ack", [head]);
  await settle(r.mq, "ack", await take(r.mq));
  // Brings the log into memory, so that no read waits for the disk.
  for (let offset = 0; offset < 10_000; offset += 1000) await r.mq.read("t", { offset, limit: 1000 });
  const reads = countReads(r.mq);
  assert.deepEqual(bodies(await take(r.mq)), ["rare"]);
  assert.ok(reads.mostInOneTurn <= 2500, `${reads.mostInOneTurn} records were read in one turn`);
});

test("a seek into the messages behind many order keys counts them in one pass", async () => {
  await using r = await restartedWithBlockedKeys();
  const to = r.clock.now();
  const last = (_, key) => ({ body: "late", orderKey: `k${key}` });
  await r.mq.sendBatch("t", Array.from({ length: KEYS }, last));
  while ((await take(r.mq)).length > 0);
  const reads = countReads(r.mq);
  assert.deepEqual(await r.mq.seek("t", "g", { to, dryRun: true }), { skipped: KEYS * ROUNDS, replayed: 0 });
  assert.ok(reads.total <= KEYS * (ROUNDS + 1), `${reads.total} records were read`);
});

test("receives and lists of dead letters end a page by the size of decompressed bodies", async () => {
  await using r = await rig({ segmentSize: "1MiB" });
  const { mq } = r;
  await mq.putGroup("t", "g");
  const host = { address: Uint8Array.of(127, 0, 0, 1), port: 0 };
  const origin = { flag: 0, sysFlag: 1, bornAt: 0, reconsumeTimes: 0, preparedOffset: 0 };
  const body = deflateSync(Buffer.alloc(3 * MIB));
  for (let n = 0; n < 10; n++) {
    const draft = new Draft(body, new Map([["__ko", `k${n % 5}`]]), {
      ...origin,
      bornHost: host,
      storeHost: host,
    });
    await mq.store.writer.write("send", () => mq.store.append(mq.store.queues.of("t", 0), draft));
  }
  const offsetsOf = (messages) => messages.map(({ offset }) => offset).join();
  const receiveAll = async (verb, more) => {
    const pages = [];
    for (let messages = await take(mq); messages.length > 0; messages = await take(mq)) pages.push(messages);
    assert.equal((await counts(mq)).leased, pages.flat().length);
    await settle(mq, verb, pages.flat(), more);
    return pages.map(offsetsOf);
  };
  assert.deepEqual(await receiveAll("retry", { delay: 0 }), ["0,1", "2,3", "4"], "new messages");
  assert.deepEqual(await receiveAll("dead"), ["0,1", "2,3", "4"], "retries");
  assert.deepEqual(await receiveAll("dead"), ["5,6", "7,8", "9"], "messages behind an order key");
  const listed = [];
  for (let page = {}; listed.length === 0 || page.cursor; listed.push(offsetsOf(page.messages)))
    page = await mq.dead("t", "g", { cursor: page.cursor });
  assert.deepEqual(listed, ["0,1", "2,3", "4,5", "6,7", "8,9"]);
});
