import assert from "node:assert/strict";
import { existsSync, readdirSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import fc from "fast-check";
import { realDisk } from "../../src/store/disk/real-disk.ts";
import { MappedFile, MappedFileQueue } from "../../src/store/index.ts";
import { segmentPath } from "../../src/store/mapped/segment-names.ts";
import { WriteBufferPool } from "../../src/store/mapped/write-buffers.ts";
import { ManualClock } from "../support/manual-clock.ts";
import { PATIENT, scratchDir } from "../support/server.ts";
import { WRITE_MODES } from "../support/store.ts";

const SIZE = 100;
const baseOf = (offset) => offset - (offset % SIZE);
const always = () => true;

async function newQueue(writeMode = "mapped", fullFiles = 0) {
  const stack = new AsyncDisposableStack();
  const dir = join(stack.use(scratchDir()).path, "queue");
  const buffers = writeMode === "buffered" ? await WriteBufferPool.create(realDisk, SIZE / 2) : undefined;
  stack.defer(() => buffers?.close());
  const options = { buffers, clock: new ManualClock() };
  const queue = await MappedFileQueue.load(dir, SIZE, options);
  const made = { dir, options, queue, [Symbol.asyncDispose]: () => stack.disposeAsync() };
  stack.defer(() => made.queue.shutdown());
  for (let index = 0; index < fullFiles; index++) await queue.append(new Uint8Array(SIZE));
  await queue.flush();
  return made;
}

/** Each changes the real queue and the model alike. `n` is any whole number. */
const OPERATIONS = {
  async append({ queue }, model, n) {
    const last = model.files.at(-1);
    const left = last ? last.base + SIZE - model.end : SIZE;
    const length = [left, left + 1, SIZE, SIZE + 1][n % 12] ?? n % SIZE;
    const bytes = Uint8Array.from({ length }, (_, index) => n + index);
    const appended = queue.append(bytes, ++model.time);
    if (length > SIZE) return assert.rejects(appended, { code: "too_large" });
    if (last && length > left) model.end += left;
    if (!last || length > left) model.files.push({ base: model.end });
    model.files.at(-1).time = model.time;
    assert.equal(await appended, model.end);
    if (length > 0) model.records.push({ offset: model.end, bytes });
    model.end += length;
    if (!model.buffered) model.committed = model.end;
  },
  async commit({ queue }, model, n) {
    // No file here spans a page, so asking for one leaves out all but full files.
    model.committed = Math.max(model.committed, n % 2 ? baseOf(model.end) : model.end);
    assert.equal(await queue.commit(n % 2), model.committed);
  },
  async flush({ queue }, model, n) {
    model.flushed = Math.max(model.flushed, n % 2 ? baseOf(model.committed) : model.committed);
    assert.equal(await queue.flush(n % 2), model.flushed);
  },
  async truncate({ queue }, model, n) {
    const offset = offsetWithin(model, n);
    await queue.truncate(offset);
    cut(model, offset);
  },
  async resetOffset({ queue }, model, n) {
    const offset = offsetWithin(model, n);
    const near = model.end - offset <= 2 * SIZE;
    assert.equal(await queue.resetOffset(offset), near);
    if (near) cut(model, offset);
  },
  async deleteExpired({ queue }, model, n) {
    const [cutoff, maxFiles] = [model.time - (n % 4), 1 + (n % 3)];
    const deleted = await queue.deleteExpired({ isExpired: (file) => file.lastWriteMs <= cutoff, maxFiles });
    const stays = ({ base, time }, index) =>
      index === maxFiles || index === model.files.length - 1 || time > cutoff || base + SIZE > model.flushed;
    const expired = model.files.splice(0, model.files.findIndex(stays));
    assert.deepEqual(
      deleted.map((file) => file.baseOffset),
      expired.map((file) => file.base),
    );
    model.records = model.records.filter(({ offset }) => offset >= model.files[0].base);
  },
  async reload(real, model) {
    await real.queue.commit();
    assert.equal(await real.queue.shutdown(), true);
    real.queue = await MappedFileQueue.load(real.dir, model.files.length > 0 ? 7 : SIZE, real.options);
    await real.queue.truncate(model.end);
    cut(model, model.end);
    for (const file of model.files) file.time = 0;
  },
};

function offsetWithin(model, n) {
  const start = model.files[0]?.base ?? 0;
  const offset = start + (n % (model.end - start + 1));
  return n % 4 === 0 ? baseOf(offset) : offset;
}

function cut(model, offset) {
  model.end = model.committed = model.flushed = offset;
  model.files = model.files.filter(({ base }) => base <= offset);
  model.records = model.records.filter((record) => record.offset + record.bytes.length <= offset);
}

async function compare({ queue, dir }, model) {
  const start = model.files[0]?.base ?? 0;
  assert.deepEqual(
    [queue.minOffset, queue.maxOffset, queue.committedOffset, queue.flushedOffset],
    [start, model.end, model.committed, model.flushed],
  );
  assert.deepEqual(
    (existsSync(dir) ? readdirSync(dir).sort() : []).map(Number),
    model.files.map((file) => file.base),
  );
  assert.deepEqual(await queue.checkSelf(), []);
  assert.equal(queue.findByOffset(start - 1), undefined);
  assert.equal(queue.findByOffset(start + model.files.length * SIZE), undefined);
  for (const time of [0, model.time - 2, model.time + 1]) {
    const expected = model.files.find((file) => file.time >= time) ?? model.files.at(-1);
    assert.equal(queue.findByTime(time)?.baseOffset, expected?.base);
  }
  for (const { offset, bytes } of model.records.filter((record) => record.offset < model.committed)) {
    using slice = queue.findByOffset(offset).slice(offset % SIZE, bytes.length);
    assert.deepEqual([...slice.bytes], [...bytes]);
  }
}

for (const writeMode of WRITE_MODES) {
  test(`${writeMode}: any run of operations matches a model`, PATIENT, async () => {
    const names = fc.constantFrom(...Array(8).fill("append"), "commit", "flush", ...Object.keys(OPERATIONS));
    const steps = fc.array(fc.tuple(names, fc.noBias(fc.nat(9999))), { maxLength: 50, size: "max" });
    const before = MappedFile.mapped;
    const property = fc.asyncProperty(steps, async (script) => {
      await using real = await newQueue(writeMode);
      const buffered = writeMode === "buffered";
      const model = { buffered, files: [], records: [], end: 0, committed: 0, flushed: 0, time: 0 };
      for (const [name, n] of script) {
        await OPERATIONS[name](real, model, n);
        await compare(real, model);
      }
    });
    await fc.assert(property, { seed: 20_240, numRuns: 25 });
    assert.deepEqual(MappedFile.mapped, before);
  });

  test(`${writeMode}: bytes that fit exactly stay, one more moves on, and more than a file is refused`, async () => {
    await using made = await newQueue(writeMode);
    const appends = [40, 60, 40, 61, SIZE].map((length) => made.queue.append(new Uint8Array(length)));
    assert.deepEqual(await Promise.all(appends), [0, 40, 100, 200, 300]);
    await assert.rejects(made.queue.append(new Uint8Array(SIZE + 1)), { code: "too_large" });
    assert.equal(made.queue.maxOffset, 400);
  });
}

test("a held file ends a deletion until its time is up", async () => {
  await using made = await newQueue("mapped", 4);
  const expire = async () => (await made.queue.deleteExpired({ isExpired: always, forceAfterMs: 10 })).length;
  using _ = made.queue.files[1].slice(0);
  assert.equal(await expire(), 1);
  await made.options.clock.advance(10);
  assert.equal(await expire(), 2);
});

test("deletions that overlap take each file once, and never the last", async () => {
  await using made = await newQueue("mapped", 4);
  const runs = await Promise.all([1, 2].map(() => made.queue.deleteExpired({ isExpired: always })));
  assert.deepEqual(
    runs
      .flat()
      .map((file) => file.baseOffset)
      .sort(),
    [0, 100, 200],
  );
  assert.deepEqual([made.queue.minOffset, made.queue.maxOffset], [300, 400]);
});

test("a truncation takes its turn among appends", async () => {
  await using made = await newQueue("mapped", 3);
  const { queue } = made;
  const calls = [queue.append(new Uint8Array(10)), queue.truncate(50), queue.append(new Uint8Array(10))];
  assert.deepEqual(await Promise.all(calls), [300, undefined, 50]);
  assert.deepEqual([queue.maxOffset, readdirSync(made.dir).length], [60, 1]);
  for (const offset of [-1, 61, 0.5])
    await assert.rejects(queue.truncate(offset), { code: "invalid_offset" });
});

test("a queue can start at any file, and once destroyed leaves nothing and takes nothing", async () => {
  await using made = await newQueue();
  await made.queue.startAt(250);
  assert.equal(await made.queue.append(new Uint8Array(1)), 200);
  await using unused = await newQueue();
  for (const { queue, dir } of [made, unused]) {
    await queue.destroy();
    await assert.rejects(queue.append(new Uint8Array(1)), { code: "stopping" });
    assert.equal(existsSync(dir), false);
  }
});

test("a missing or shortened file is named by checkSelf and by load", async () => {
  await using made = await newQueue("mapped", 3);
  const middle = segmentPath(made.dir, 100);
  const damaged = { code: "store_damaged", message: /00000000000000000100/ };
  truncateSync(middle, 50);
  assert.deepEqual(await made.queue.checkSelf(), [`${middle} is 50 bytes long, not 100`]);
  await assert.rejects(MappedFileQueue.load(made.dir, SIZE), damaged);
  rmSync(middle);
  assert.deepEqual(await made.queue.checkSelf(), [`${middle} is missing`]);
  await assert.rejects(MappedFileQueue.load(made.dir, SIZE), damaged);
});

test("load passes over other files, and removes a last file that was never given a length", async () => {
  await using made = await newQueue("mapped", 1);
  await made.queue.shutdown();
  writeFileSync(segmentPath(made.dir, 100), "");
  writeFileSync(join(made.dir, ".DS_Store"), "x");
  made.queue = await MappedFileQueue.load(made.dir, SIZE);
  assert.deepEqual(readdirSync(made.dir).sort(), [".DS_Store", "00000000000000000000"]);
  assert.equal(made.queue.maxOffset, 100);
});
