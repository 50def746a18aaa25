import assert from "node:assert/strict";
import { closeSync, cpSync, openSync, readFileSync, statSync, writeSync } from "node:fs";
import { join } from "node:path";
import { open } from "../../../src/index.ts";
import { segmentPath } from "../../../src/store/mapped/segment-names.ts";
import { dumpRecords } from "../../../src/store/offline/dump.ts";
import { repairStore } from "../../../src/store/offline/repair.ts";
import { verifyStore } from "../../../src/store/offline/verify.ts";
import { scratchDir } from "../../support/server.ts";
import { fingerprint } from "../../support/store.ts";

export const SEGMENT = 8192;
export const TOPICS = ["orders", "mail"];

export const segmentOf = (dir, offset, size = SEGMENT) =>
  segmentPath(join(dir, "commitlog"), offset - (offset % size));
export const recordsOf = (dir) => Array.fromAsync(dumpRecords(dir));
export const isMessage = (record) => TOPICS.includes(record.topic);
export const overlaps = (from, to) => (record) =>
  record.commitLogOffset < to && record.commitLogOffset + record.size > from;

/** A closed store of several segments: single messages of `orders` between batches of `mail`. */
export async function sampleStore(options = {}) {
  const dir = scratchDir();
  await using mq = await open(dir.path, { segmentSize: SEGMENT, flush: "async", ...options });
  for (let round = 0; round < 30; round++) {
    await mq.send("orders", `order ${round} `.repeat(20), { keys: [`o-${round}`], tag: "paid" });
    await mq.sendBatch(
      "mail",
      [0, 1, 2, 3].map((index) => ({ body: `mail ${round}.${index}` })),
    );
  }
  await mq.close();
  return { ...dir, records: await recordsOf(dir.path) };
}

export function copyOf(path) {
  const dir = scratchDir();
  cpSync(path, dir.path, { recursive: true });
  return dir;
}

export function overwrite(file, position, bytes) {
  const descriptor = openSync(file, "r+");
  writeSync(descriptor, bytes, 0, bytes.length, position);
  closeSync(descriptor);
}

export function flipBit(file, position, bit = 0) {
  const at = position < 0 ? statSync(file).size + position : position;
  overwrite(file, at, Uint8Array.of(readFileSync(file)[at] ^ (1 << bit)));
}

export function flipInLog(dir, offset, bit = 0, size = SEGMENT) {
  flipBit(segmentOf(dir, offset, size), offset % size, bit);
}

/** The store verifies, serves exactly these records at their offsets, takes a send, and verifies again. */
export async function assertServes(dir, records, what = "") {
  assert.deepEqual((await verifyStore(dir)).faults, [], what);
  await using mq = await open(dir);
  for (const topic of TOPICS) {
    const expected = records.filter((record) => record.topic === topic);
    const { messages } = await mq.read(topic, { limit: 1000 });
    assert.deepEqual(
      messages.map((message) => [message.offset, message.id, message.text()]),
      expected.map((record) => [record.queueOffset, record.properties.UNIQ_KEY, atob(record.bodyBase64)]),
      what,
    );
    assert.ok((await mq.send(topic, "later")).offset > expected.at(-1).queueOffset, what);
  }
  const keyed = records.findLast((record) => record.properties.KEYS);
  const { messages } = await mq.find("orders", { key: keyed.properties.KEYS });
  assert.equal(messages[0].offset, keyed.queueOffset, what);
  await mq.close();
  const { faults, notes } = await verifyStore(dir);
  assert.deepEqual({ faults, notes }, { faults: [], notes: [] }, what);
}

/** Verify finds the damage and changes nothing; after a repair, all but the `isLost` records are served. */
export async function assertRepairs(dir, records, isLost, what = "") {
  const before = fingerprint(dir);
  assert.equal((await verifyStore(dir)).sound, false, what);
  assert.deepEqual(fingerprint(dir), before, what);
  const repair = await repairStore(dir);
  await assertServes(
    dir,
    records.filter((record) => !isLost(record)),
    what,
  );
  return repair;
}
