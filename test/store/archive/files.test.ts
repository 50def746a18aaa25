import assert from "node:assert/strict";
import { readFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import zlib from "node:zlib";
import { ArchiveContext, ArchiveFile } from "../../../src/store/archive/archive-file.ts";
import { recordsBetween } from "../../../src/store/archive/archived-queue.ts";
import { decodeFrame, encodeFrame, isSoundFrame, KIND } from "../../../src/store/archive/frames.ts";
import { realDisk } from "../../../src/store/disk/real-disk.ts";
import { ArchiveWalk } from "../../../src/store/offline/archive-walk.ts";
import { verifyStore } from "../../../src/store/offline/verify.ts";
import { Random } from "../../simulation/random.ts";
import { testOnlyIf } from "../../support/not-run.ts";
import { PATIENT, scratchDir } from "../../support/server.ts";
import { launchProgram, OTHER_RUNTIME, systemError, THIS_RUNTIME } from "../../support/store.ts";
import { captureWarnings } from "../../support/warnings.ts";
import { copyOf, flipBit } from "../offline/support.ts";
import { anatomyOf, archiveDir, archivedStore, reopen, textsIn } from "./support.ts";

const NAME = "00000000000000000000-00000000000000016384-0123456789AB.arc";
const MIB = 2 ** 20;

/** A frame with a valid checksum around whatever it is given. */
function forged({ name, position }, kind, stored, plainBytes) {
  const frame = Buffer.concat([Buffer.from("KARC"), Buffer.alloc(16), stored]);
  for (const [index, value] of [kind, stored.length, plainBytes].entries())
    frame.writeInt32BE(value, 8 + 4 * index);
  frame.writeUInt32BE(zlib.crc32(frame.subarray(8), zlib.crc32(`${name} ${position}`)), 4);
  return frame;
}

test("a frame is its magic, checksum, kind and two lengths, and then zstd", async () => {
  const place = { name: NAME, position: 77 };
  // Only Bun's zstd puts the size in its own header.
  const [onBun, onDeno] = [
    "4b415243 b0f1016a 00000005 0000000e 00000005 28b52ffd2005290000 68656c6c6f",
    "4b415243 d071e6ea 00000005 0000000e 00000005 28b52ffd0048290000 68656c6c6f",
  ].map((hex) => Buffer.from(hex.replaceAll(" ", ""), "hex"));
  const literal = THIS_RUNTIME === "bun" ? onBun : onDeno;
  assert.deepEqual(await encodeFrame({ kind: KIND.table, plain: Buffer.from("hello") }, place), literal);
  for (const each of [onBun, onDeno])
    assert.deepEqual(decodeFrame(each), { kind: 5, plain: Buffer.from("hello") });
  assert.deepEqual(
    [place, { ...place, position: 78 }, { ...place, name: NAME.replace("AB", "AC") }].map((each) =>
      isSoundFrame(literal, each),
    ),
    [true, false, false],
  );
});

test("a file is its blocks, two indexes, a table, a summary and that summary's length", async () => {
  await using store = await archivedStore(10);
  const { frames, path } = await anatomyOf(store.path);
  assert.deepEqual(
    frames.map(({ kind }) => kind),
    [1, 1, 3, 4, 5, 6],
  );
  const bytes = readFileSync(path);
  const plain = frames.map(({ position, length }) =>
    zlib.zstdDecompressSync(bytes.subarray(position + 20, position + length)),
  );
  assert.equal(bytes.readUInt32BE(bytes.length - 4), frames[5].length);
  const [table, summary] = plain.slice(4).map((each) => JSON.parse(each));
  const [{ firstLogOffset }, { lastLogOffset }] = table.blocks;
  const recordBytes = plain[0].length + plain[1].length;
  const part = {
    topic: "t",
    queueId: 0,
    firstBlock: 0,
    blockCount: 2,
    firstOffset: 0,
    lastOffset: 9,
    count: 10,
  };
  assert.deepEqual(summary, {
    queues: [{ ...part, firstLogOffset, lastLogOffset, bytes: recordBytes }],
    table: { position: frames[4].position, length: frames[4].length },
  });
  assert.deepEqual(
    [0, 8, 16, 24].map((at) => plain[2].readDoubleLE(at)),
    [firstLogOffset, 0, table.blocks[1].firstLogOffset, 1],
  );
  assert.deepEqual(table.places, [
    { position: frames[2].position, length: frames[2].length, term: firstLogOffset, value: 0 },
  ]);
});

test("the other runtime reads this one's files, and this one reads what it adds", PATIENT, async () => {
  await using store = await archivedStore();
  await using other = launchProgram("archive-peer", [store.path], OTHER_RUNTIME);
  const { code, stdout, stderr } = await other.ended;
  assert.equal(code, 0, stderr);
  const { read, added } = JSON.parse(stdout);
  assert.deepEqual(read, store.texts);
  assert.deepEqual(await textsIn(store.path), [...store.texts, ...added]);
});

/** Reads `t` from its start, and on from wherever an error says. */
async function readPastDamage(mq) {
  const [texts, errors] = [[], []];
  const [{ maxOffset }] = (await mq.topic("t")).queues;
  for (let offset = 0; offset < maxOffset; ) {
    try {
      const page = await mq.read("t", { offset, limit: 1000 });
      texts.push(...page.messages.map((message) => message.text()));
      offset = page.nextOffset;
    } catch (error) {
      assert.ok(error.details?.nextOffset > offset, error);
      errors.push(error);
      offset = error.details.nextOffset;
    }
  }
  return { texts, errors };
}

const without = (texts, { firstOffset, count }) => texts.toSpliced(firstOffset, count);

test("a damaged block is named, says where to read on, and costs no other message", PATIENT, async () => {
  await using store = await archivedStore();
  const { blocks } = await anatomyOf(store.path);
  for (const [block, at] of [
    [blocks[0], 0],
    [blocks[2], 13],
    [blocks[2], 17],
    [blocks.at(-1), 60],
  ]) {
    using dir = copyOf(store.path);
    using warnings = captureWarnings();
    const { path } = await anatomyOf(dir.path);
    flipBit(path, block.position + at, 3);
    await using mq = await reopen(dir.path);
    const { texts, errors } = await readPastDamage(mq);
    assert.deepEqual(texts, without(store.texts, block));
    assert.deepEqual(
      errors.map(({ code, details }) => [code, details.file, details.nextOffset]),
      [["store_damaged", path, block.lastOffset + 1]],
    );
    for (const text of [errors[0].message, warnings.lines.join()])
      assert.ok(text.includes(`${path} is damaged at byte ${block.position}:`), text);
    await assert.rejects(mq.find("t", { key: `k${block.firstOffset}` }), { code: "store_damaged" });
    assert.equal((await mq.find("t", { key: `k${block.lastOffset + 1}` })).messages.length, 1);
  }
});

test("a sector that the disk cannot read costs only the blocks that lie in it", async () => {
  await using store = await archivedStore();
  const { blocks, path } = await anatomyOf(store.path);
  const [from, to] = [1024, 1536];
  const open = async (name, mode) => {
    const file = await realDisk.open(name, mode);
    if (name !== path) return file;
    const read = (into, at) =>
      at < to && at + into.length > from ? Promise.reject(systemError("EIO")) : file.read(into, at);
    return { read, close: () => file.close() };
  };
  const disk = { ...realDisk, open };
  const hit = blocks.filter(({ position, length }) => position < to && position + length > from);
  assert.ok(hit.length < blocks.length - 2);
  assert.deepEqual(
    (await verifyStore(store.path, { disk })).lost,
    hit.map(({ firstOffset, lastOffset }) => ({
      topic: "t",
      queue: 0,
      from: firstOffset,
      to: lastOffset + 1,
    })),
  );
  using _ = captureWarnings();
  await using mq = await reopen(store.path, { disk });
  assert.deepEqual((await readPastDamage(mq)).texts, hit.reduceRight(without, store.texts));
});

test(
  "damage to an index, the table, the summary or the trailer is reported, and costs nothing",
  PATIENT,
  async () => {
    await using store = await archivedStore();
    const { frames, entry } = await anatomyOf(store.path);
    const places = frames.filter(({ kind }) => kind > 2).map(({ position }) => position + 25);
    for (const positions of [
      ...places.map((each) => [each]),
      [entry[1] - 4],
      [entry[1] - 1],
      places.slice(1),
    ]) {
      using dir = copyOf(store.path);
      using warnings = captureWarnings();
      for (const position of positions) flipBit(join(archiveDir(dir.path), entry[0]), position, 6);
      await using mq = await reopen(dir.path);
      assert.deepEqual(await readPastDamage(mq), { texts: store.texts, errors: [] });
      const [found] = (await mq.find("t", { key: "k20" })).messages;
      assert.equal((await mq.get(found.id)).text(), store.texts[20]);
      assert.ok(warnings.lines.join().includes(`${entry[0]} is damaged`), `${positions}`);
    }
  },
);

test("a file that is missing, or cut short of some records, stops a start", async () => {
  await using store = await archivedStore();
  const { path, blocks } = await anatomyOf(store.path);
  const refusal = (reason) => (error) => {
    assert.deepEqual([error.code, error.details.file], ["store_damaged", path]);
    assert.match(error.message, reason);
    assert.match(error.message, /backup.*keelmq repair/);
    return true;
  };
  for (const size of [blocks[3].position, 10, 0]) {
    truncateSync(path, size);
    await assert.rejects(
      reopen(store.path),
      refusal(new RegExp(`at byte ${size}: the file has ${size} bytes, not`)),
    );
  }
  rmSync(path);
  await assert.rejects(reopen(store.path), refusal(/at byte 0: the file is missing/));
});

const spyingTest = testOnlyIf(THIS_RUNTIME === "bun", "Deno's zlib cannot be spied on");

spyingTest("a header's length reserves no memory that the frame's bytes do not fill", (t) => {
  const decompress = t.mock.method(zlib, "zstdDecompressSync");
  const stored = zlib.zstdCompressSync(Buffer.from("small"));
  for (const plainBytes of [2 ** 30, 2 ** 31 - 1, 2 ** 26, -1, 0, 4, 6])
    assert.equal(decodeFrame(forged({ name: NAME, position: 0 }, 1, stored, plainBytes)), undefined);
  const chunks = decompress.mock.calls.map((call) => call.arguments[1].chunkSize);
  assert.ok(chunks.length > 0 && chunks.every((bytes) => bytes <= MIB), `${chunks}`);
});

/** All that each way of reading gives of a file, as each record's bytes in hex. Damage ends only the call that met it. */
async function readEveryWay(directory, entry, logOffsets) {
  const got = { walked: [], read: [], found: [], wasDamaged: false };
  const hex = (record) => Buffer.from(record.bytes).toString("hex");
  const attempt = (work) =>
    work().catch((error) => {
      assert.equal(error.code, "store_damaged", error.stack);
      got.wasDamaged = true;
    });
  const walk = new ArchiveWalk({ view: realDisk, paths: { archive: directory } });
  for await (const records of walk.records([entry])) got.walked.push(...records.map(hex));
  const file = await attempt(() => ArchiveFile.open(new ArchiveContext(realDisk, directory), entry));
  if (!file) return got;
  for (const part of file.queues) {
    await attempt(async () => {
      for await (const records of recordsBetween([{ ...part, file }], 0, Infinity, 20))
        got.read.push(...records.map(hex));
    });
  }
  for (const logOffset of logOffsets)
    await attempt(async () => got.found.push(...[(await file.recordAt(logOffset)) ?? []].flat().map(hex)));
  await attempt(() => file.find({ term: 0, logOffset: 0, lastTerm: Infinity, limit: 100 }));
  await attempt(() => file.lastBefore({ term: Number.MAX_SAFE_INTEGER, logOffset: 0 }));
  return got;
}

async function fuzzSubject() {
  await using store = await archivedStore(30);
  const { entry, path, frames, blocks } = await anatomyOf(store.path);
  const dir = scratchDir();
  const logOffsets = blocks.map(({ lastLogOffset }) => lastLogOffset);
  const bytes = readFileSync(path);
  const readAs = (changed, size = changed.length) => {
    writeFileSync(join(dir.path, entry[0]), changed);
    return readEveryWay(dir.path, [entry[0], size, 0], logOffsets);
  };
  return { ...dir, name: entry[0], bytes, frames, readAs, sound: await readAs(bytes) };
}

test(
  "a file with flipped bits, zeroed stretches and cuts gives its own records or store_damaged",
  PATIENT,
  async () => {
    using subject = await fuzzSubject();
    const { bytes, sound } = subject;
    assert.deepEqual([sound.read.length, sound.walked], [30, sound.read]);
    let damagedRuns = 0;
    for (let seed = 0; seed < 200; seed++) {
      const random = new Random(seed);
      const changed = Buffer.from(bytes);
      for (let flips = random.below(4); flips > 0; flips--)
        changed[random.below(bytes.length)] ^= 1 << random.below(8);
      const from = random.below(bytes.length);
      if (random.chance(0.3)) changed.subarray(from, from + random.below(600)).fill(0);
      const got = await subject.readAs(
        changed.subarray(0, random.chance(0.2) ? from : undefined),
        bytes.length,
      );
      for (const way of ["walked", "read", "found"]) {
        const expected = got.wasDamaged ? sound[way].filter((each) => got[way].includes(each)) : sound[way];
        assert.deepEqual(got[way], expected, `seed ${seed}: ${way}`);
      }
      if (got.wasDamaged) damagedRuns++;
    }
    assert.ok(damagedRuns > 50 && damagedRuns < 180, `${damagedRuns}`);
  },
);

const HOSTILE = [0, 1, -1, 3, 2 ** 20, 2 ** 30, 2 ** 31 - 1, -(2 ** 31)];

test(
  "frames with valid checksums around garbage and hostile numbers throw only store_damaged",
  PATIENT,
  async () => {
    using subject = await fuzzSubject();
    const { bytes, frames, name } = subject;
    let damagedRuns = 0;
    for (let seed = 0; seed < 400; seed++) {
      const random = new Random(seed);
      const garbage = () => Buffer.from(Array.from({ length: random.below(300) }, () => random.below(256)));
      const victim = random.pick([...frames, ...frames.slice(-2), ...frames.slice(-2)]);
      const moved = new Map();
      const parts = [];
      let position = 0;
      // The file is laid out again, so that the table and the summary lead to the changed frame.
      for (const each of frames) {
        let { kind, plain } = decodeFrame(bytes.subarray(each.position, each.position + each.length));
        const isJson = kind >= KIND.table;
        const relocated = (_, value) => ({ ...value, ...moved.get(value.position) });
        if (isJson)
          plain = Buffer.from(
            JSON.stringify(
              JSON.parse(plain, (key, value) =>
                value.position === undefined ? value : relocated(key, value),
              ),
            ),
          );
        const harm = each === victim ? random.below(9) : -1;
        if (harm === 0) plain = garbage();
        else if (harm === 1) plain = plain.subarray(0, random.below(plain.length));
        else if (harm === 2) kind = random.below(8);
        else if (harm > 4 && isJson)
          plain = Buffer.from(
            `${plain}`.replace(/\d+/g, (number) =>
              random.chance(0.08) ? random.pick([...HOSTILE, 2 ** 53 - 1, 1e300]) : number,
            ),
          );
        else if (harm > 4)
          plain.writeInt32BE(random.pick(HOSTILE), random.below(Math.min(300, plain.length - 4)));
        const stored = harm === 3 ? garbage() : zlib.zstdCompressSync(plain);
        parts.push(
          forged({ name, position }, kind, stored, harm === 4 ? random.pick(HOSTILE) : plain.length),
        );
        moved.set(each.position, { position, length: parts.at(-1).length });
        position += parts.at(-1).length;
      }
      const trailer = Buffer.alloc(4);
      trailer.writeUInt32BE(parts.at(-1).length);
      const got = await subject
        .readAs(Buffer.concat([...parts, trailer]))
        .catch((error) => assert.fail(`seed ${seed}: ${error.stack}`));
      if (victim.kind !== KIND.records)
        assert.deepEqual(
          got.read,
          got.wasDamaged ? subject.sound.read.filter((each) => got.read.includes(each)) : subject.sound.read,
          `seed ${seed}`,
        );
      if (got.wasDamaged) damagedRuns++;
    }
    assert.ok(damagedRuns > 50, `${damagedRuns}`);
  },
);
