import assert from "node:assert/strict";
import { cpSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { test } from "node:test";
import { realDisk } from "../../../src/store/disk/real-disk.ts";
import { PATIENT, scratchDir } from "../../support/server.ts";
import { fingerprint, openBroker, readAll } from "../../support/store.ts";
import { captureWarnings } from "../../support/warnings.ts";
import { bodyOf, contentsOf, filesIn, fill, overwrite, positionOf, SMALL, writeStore } from "./stores.ts";

async function contentsAt(directory) {
  await using mq = await openBroker(directory);
  return await contentsOf(mq);
}

const PARTS = {
  length: () => 3,
  header: () => 15,
  key: (bytes) => bytes.indexOf("key49"),
  body: (bytes) => bytes.indexOf("message 49"),
};

for (const [part, find] of Object.entries(PARTS)) {
  test(`a flipped bit in the ${part} of record 50 is named, and costs no other record`, async () => {
    using dir = scratchDir();
    const sent = await writeStore(dir.path, 100);
    const { file, position, logOffset, bytes } = positionOf(dir.path, sent[49]);
    const at = find(bytes);
    overwrite(file, position + at, Buffer.of(bytes[at] ^ 4));
    const isNamed = (error) =>
      error.code === "store_damaged" &&
      error.message.includes(`${file} at byte ${position}`) &&
      error.details.logOffset === logOffset;
    {
      await using mq = await openBroker(dir.path);
      assert.equal((await mq.read("t")).messages.length, 49);
      await assert.rejects(mq.read("t", { offset: 49 }), isNamed);
      await assert.rejects(mq.find("t", { key: "key49" }), isNamed);
      const { messages } = await mq.read("t", { offset: 50 });
      assert.deepEqual(
        messages.map((message) => message.text()),
        sent.map((_, n) => bodyOf(n)).slice(50),
      );
    }
    // A start that has to read the record stops there, with or without a checkpoint, and cuts nothing.
    for (const derived of ["consumequeue", "keelmq/checkpoint"]) {
      rmSync(join(dir.path, derived), { recursive: true });
      const before = fingerprint(join(dir.path, "commitlog"));
      await assert.rejects(openBroker(dir.path), isNamed);
      assert.deepEqual(fingerprint(join(dir.path, "commitlog")), before);
    }
  });
}

const HARMS = {
  "zero-filled": (file) => writeFileSync(file, Buffer.alloc(statSync(file).size)),
  "cut in half": (file) => truncateSync(file, statSync(file).size >> 1),
  emptied: (file) => truncateSync(file, 0),
  deleted: (file) => rmSync(file),
};

for (const [harm, apply] of Object.entries(HARMS)) {
  test(`with any one file beside the log ${harm}, the store comes back the same`, PATIENT, async () => {
    using original = scratchDir();
    await writeStore(original.path, 30, 2);
    const files = filesIn(original.path)
      .map((file) => relative(original.path, file))
      .filter((name) => !/^commitlog|reserve$/.test(name));
    assert.ok(["checkpoint", "format", "index/"].every((name) => files.join().includes(`keelmq/${name}`)));
    const expected = await contentsAt(original.path);
    assert.equal(expected.messages.length, 30);
    rmSync(join(original.path, "keelmq/reserve"));
    for (const name of files) {
      using dir = scratchDir();
      cpSync(original.path, dir.path, { recursive: true });
      apply(join(dir.path, name));
      await using mq = await openBroker(dir.path);
      assert.deepEqual(await contentsOf(mq), expected, name);
      assert.equal((await mq.find("t", { key: "key7" })).messages[0]?.text(), bodyOf(7), name);
      assert.equal((await mq.send("t", "next", { queue: 0 })).offset, 15, name);
    }
  });
}

test("a zero-filled snapshot, or log, stops the start with file and remedy, and never resets to 0", async () => {
  for (const whole of [false, true]) {
    using dir = scratchDir();
    await writeStore(dir.path, 5);
    const [file] = filesIn(join(dir.path, "commitlog"));
    const from = whole ? 0 : readFileSync(file).lastIndexOf('{"v":1,"at"');
    overwrite(file, from, Buffer.alloc(whole ? statSync(file).size : 50));
    await assert.rejects(openBroker(dir.path), {
      code: "store_damaged",
      message: /commitlog.*keelmq repair/,
    });
  }
});

for (const gone of [
  ["consumequeue", "keelmq/index"],
  ["consumequeue/t"],
  ["consumequeue/t/1"],
  ["keelmq/index"],
]) {
  test(`with ${gone.join(" and ")} deleted, the queues come back byte for byte, and keys are found`, async () => {
    using dir = scratchDir();
    const sent = await writeStore(dir.path, 100, 3);
    const before = await contentsAt(dir.path);
    const queueFiles = () =>
      filesIn(join(dir.path, "consumequeue/t")).map((file) => [file, readFileSync(file)]);
    const files = queueFiles();
    for (const path of gone) rmSync(join(dir.path, path), { recursive: true });
    await using mq = await openBroker(dir.path);
    assert.deepEqual(await contentsOf(mq), before);
    for (const [n, { id }] of sent.entries()) {
      assert.equal((await mq.find("t", { key: `key${n}` })).messages[0]?.id, id);
      assert.equal((await mq.get(id)).text(), bodyOf(n));
    }
    await mq.close();
    assert.deepEqual(queueFiles(), files);
  });
}

test("a torn tail is saved aside, cut and reported", async () => {
  using dir = scratchDir();
  const [sent] = await writeStore(dir.path, 3);
  const { file, bytes } = positionOf(dir.path, sent);
  const end = readFileSync(file).findLastIndex((byte) => byte !== 0) + 1;
  const torn = Buffer.concat([bytes, bytes, bytes, bytes, bytes]);
  overwrite(file, end, torn);
  using warnings = captureWarnings();
  await using mq = await openBroker(dir.path);
  assert.equal((await readAll(mq, "t")).length, 3);
  const [saved] = filesIn(join(dir.path, "keelmq/salvage"));
  assert.deepEqual(readFileSync(saved), torn);
  assert.match(warnings.lines.join("\n"), new RegExp(`torn tail.* ${end} to ${end + torn.length}.*${saved}`));
  assert.ok(
    readFileSync(file)
      .subarray(mq.store.log.end)
      .every((byte) => byte === 0),
  );
});

test("a start reads from the checkpoint, not from the log's start", PATIENT, async () => {
  using dir = scratchDir();
  {
    await using mq = await openBroker(dir.path, { ...SMALL, segmentSize: "64KiB" });
    await fill(mq, 20_000);
  }
  const bytesReadAtStart = async () => {
    let total = 0;
    const open = async (path, mode) => {
      const file = await realDisk.open(path, mode);
      const read = file.read.bind(file);
      file.read = (into, position) => {
        total += into.length;
        return read(into, position);
      };
      return file;
    };
    await using mq = await openBroker(dir.path, {}, { disk: { ...realDisk, open } });
    return total / mq.store.log.end;
  };
  assert.ok((await bytesReadAtStart()) < 0.1);
  rmSync(join(dir.path, "keelmq/checkpoint"));
  assert.ok((await bytesReadAtStart()) >= 1);
});
