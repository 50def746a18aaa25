import assert from "node:assert/strict";
import { basename, dirname } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { offsetInId } from "../../../src/api/record/ids.ts";
import { BrokerError } from "../../../src/runtime/errors.ts";
import { LONGEST_HEADER_BYTES, StoredRecord } from "../../../src/store/format/record.ts";
import { contentFaultOf } from "../../../src/store/log/scanner.ts";
import { memoryOf } from "../../../src/store/mapped/write-buffers.ts";
import { Random } from "../../simulation/random.ts";
import { SimulatedDisk } from "../../simulation/simulated-disk.ts";
import { Directory } from "../../simulation/volume.ts";
import { ManualClock } from "../../support/manual-clock.ts";
import { PATIENT } from "../../support/server.ts";
import { openBroker } from "../../support/store.ts";
import { bodyOf, fill, SEGMENT_BYTES, SMALL, SMALL_QUEUES } from "./stores.ts";

const STORES = Number(process.env.FUZZ_STORES ?? 300);
const AWKWARD_NUMBERS = [0, 1, -1, 8, 91, 0x7fff, 0x8000, 0x3fffffff, 0x7ffffffe, 0x7fffffff, -0x80000000];

function start(disk) {
  return openBroker("/data", SMALL, { ...SMALL_QUEUES, disk, clock: new ManualClock() });
}

/** One seeded change, among the bytes that are in use. */
function mutate(bytes, random) {
  const used = Math.max(4, bytes.findLastIndex((byte) => byte !== 0) + 1);
  const at = random.below(used - 3);
  const end = Math.min(bytes.length, at + 1 + random.below(600));
  random.pick([
    () => bytes.writeUInt8(bytes[at] ^ (1 << random.below(8)), at),
    () => bytes.writeInt32BE(random.pick(AWKWARD_NUMBERS), at),
    () => bytes.writeInt32BE(random.pick(AWKWARD_NUMBERS), at - (at % 4)),
    () => bytes.fill(random.pick([0, 255]), at, end),
    () => bytes.copyWithin(random.below(used), at, end),
  ])();
}

function harm(disk, random) {
  let path = random.pick(["/data/commitlog", "/data/commitlog", "/data/consumequeue/t", "/data/keelmq"]);
  while (disk.find(path) instanceof Directory) path += `/${random.pick([...disk.find(path).entries.keys()])}`;
  const file = disk.find(path);
  if (!file?.size) return path;
  const roll = random.below(20);
  if (roll === 0) disk.find(dirname(path)).entries.delete(basename(path));
  else if (roll === 1) file.resize(random.below(2 * file.size));
  else mutate(file.cache, random);
  for (let page = 0; page * 4096 < file.size; page++) file.blocks.add(page);
  return path;
}

test("the decoder refuses every changed record of ours, and reads a foreign one within its bounds", async () => {
  const disk = new SimulatedDisk(0);
  const [{ id }] = await fill(await start(disk), 1);
  const logOffset = offsetInId(id);
  const rest = disk.find("/data/commitlog/00000000000000000000").cache.subarray(logOffset);
  const original = rest.subarray(0, rest.readInt32BE(0));
  const random = new Random(0);
  let accepted = 0;
  for (let round = 0; round < 50_000; round++) {
    const bytes = Buffer.concat([original, Buffer.alloc(LONGEST_HEADER_BYTES)]);
    mutate(bytes.subarray(0, original.length), random);
    const foreign = random.chance(0.5);
    const record = new StoredRecord(memoryOf(bytes), 0);
    if (record.headerFault(logOffset, bytes.length) ?? contentFaultOf(record, foreign)) continue;
    accepted++;
    assert.ok(foreign || original.equals(bytes.subarray(0, original.length)), `round ${round}`);
    assert.ok(record.body.length + record.topic.length + record.propertiesBytes < record.size);
    assert.ok(record.size <= bytes.length && record.id && record.offsetId);
  }
  assert.ok(accepted > 0);
});

/** Opens a harmed store and reads all of it. Whatever is given out must be what was sent. */
async function readHarmed(disk, sent, outcomes) {
  const refused = (error) => {
    if (!(error instanceof BrokerError)) throw error;
    outcomes.add(error.code);
  };
  await using mq = await start(disk).catch(refused);
  if (!mq) return;
  const check = (message) => {
    const n = sent.findIndex(({ id }) => id === message.id);
    assert.notEqual(n, -1, `A message that was never sent: ${message.text()}`);
    assert.deepEqual([message.text(), message.offset], [bodyOf(n), sent[n].offset]);
    outcomes.add("read");
  };
  for (const queue of [0, 1]) (await mq.read("t", { queue }).catch(refused))?.messages.forEach(check);
  for (const options of [{}, { key: `key${disk.random.below(sent.length)}` }, { since: 1 }])
    (await mq.find("t", options).catch(refused))?.messages.forEach(check);
  await mq.get(disk.random.pick(sent).id).then(check, refused);
  await mq.send("t", "more").catch(refused);
}

test("a changed store opens or is refused with a code, and gives out no wrong message", PATIENT, async () => {
  const outcomes = new Set();
  const { alloc, allocUnsafeSlow } = Buffer;
  let largestBytes = 0;
  const measured =
    (allocate) =>
    (bytes, ...rest) => {
      largestBytes = Math.max(largestBytes, bytes);
      return allocate(bytes, ...rest);
    };
  using restore = new DisposableStack();
  restore.defer(() => Object.assign(Buffer, { alloc, allocUnsafeSlow }));
  Object.assign(Buffer, { alloc: measured(alloc), allocUnsafeSlow: measured(allocUnsafeSlow) });
  for (let seed = 0; seed < STORES; seed++) {
    const first = new SimulatedDisk(seed, 2 ** 20);
    const { random } = first;
    const mq = await start(first);
    const sent = await fill(mq, 60, 2);
    if (random.chance(0.7)) await mq.close();
    const disk = first.restart();
    const harmed = Array.from({ length: 1 + random.below(3) }, () => harm(disk, random));
    await readHarmed(disk, sent, outcomes).catch((cause) => {
      throw new Error(`Seed ${seed}, with ${harmed} changed: ${cause.stack}`);
    });
    assert.deepEqual(disk.violations, [], `seed ${seed}`);
    assert.ok(largestBytes <= 8 * SEGMENT_BYTES, `seed ${seed} allocated ${largestBytes} bytes`);
  }
  assert.ok(outcomes.has("read") && outcomes.has("store_damaged"));
});
