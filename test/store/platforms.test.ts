/** The store on file systems that do not behave as ext4 does. */
import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { realDisk } from "../../src/store/disk/real-disk.ts";
import { MappedFile } from "../../src/store/mapped/mapped-file.ts";
import { repairStore } from "../../src/store/offline/repair.ts";
import { verifyStore } from "../../src/store/offline/verify.ts";
import { scratchDir } from "../support/server.ts";
import { interceptedDisk, openBroker, readAll } from "../support/store.ts";
import { flipInLog, overwrite, recordsOf, segmentOf } from "./offline/support.ts";

const SEGMENT = 16 << 20;

/** The worst that `SEEK_DATA` can say: that there is nothing more. */
const blindDisk = interceptedDisk((call, _, proceed) =>
  call === "file.nextData" ? Promise.resolve(undefined) : proceed(),
);

async function storeOf(bodies, segmentSize = SEGMENT) {
  const dir = scratchDir();
  await using mq = await openBroker(dir.path, { segmentSize, flush: "async" });
  for (const body of bodies) await mq.send("t", body);
  await mq.close();
  const records = await recordsOf(dir.path);
  const end = records.at(-1).commitLogOffset + records.at(-1).size;
  return { ...dir, end, messages: records.filter(({ topic }) => topic === "t") };
}

async function offsetsIn(directory) {
  await using mq = await openBroker(directory);
  return (await readAll(mq, "t")).map(({ offset }) => offset);
}

function salvaged(directory) {
  const folder = join(directory, "keelmq/salvage");
  return Buffer.concat(fs.readdirSync(folder).map((name) => fs.readFileSync(join(folder, name))));
}

const hundred = Array.from({ length: 100 }, (_, n) => `message ${n}.`);

for (const checkpoint of ["kept", "lost"]) {
  test(`with no help from SEEK_DATA and the checkpoint ${checkpoint}, one bad byte costs one message, which is saved`, async () => {
    using store = await storeOf(hundred);
    flipInLog(store.path, store.messages[9].commitLogOffset + 20, 0, SEGMENT);
    if (checkpoint === "lost") fs.rmSync(join(store.path, "keelmq/checkpoint"));
    await assert.rejects(
      openBroker(store.path, {}, { disk: blindDisk }).then(async (mq) => {
        await using opened = mq;
        await readAll(opened, "t");
      }),
      { code: "store_damaged" },
    );
    await repairStore(store.path, { disk: blindDisk });
    assert.deepEqual(
      await offsetsIn(store.path),
      [...hundred.keys()].filter((offset) => offset !== 9),
    );
    assert.ok(salvaged(store.path).includes("message 9."));
  });
}

test("with no help from SEEK_DATA, a repair finds the records beyond megabytes of zeros", async () => {
  using store = await storeOf(["first", ...Array(5).fill("x".repeat(1 << 20)), "last"]);
  const [from, to] = [1, 6].map((index) => store.messages[index].commitLogOffset);
  overwrite(segmentOf(store.path, 0, SEGMENT), from, Buffer.alloc(to - from));
  await repairStore(store.path, { disk: blindDisk });
  assert.deepEqual(await offsetsIn(store.path), [0, 6]);
});

test("with no help from SEEK_DATA, a repair of a lost end saves what lies far beyond it", async () => {
  using store = await storeOf(hundred);
  const from = store.messages[90].commitLogOffset;
  overwrite(segmentOf(store.path, 0, SEGMENT), from, Buffer.alloc(store.end - from));
  overwrite(segmentOf(store.path, 0, SEGMENT), SEGMENT / 2, Buffer.from("far beyond"));
  await repairStore(store.path, { disk: blindDisk });
  assert.ok(salvaged(store.path).includes("far beyond"));
});

test("with no help from SEEK_DATA, all of a torn tail is saved and cut", async () => {
  using store = await storeOf(hundred);
  const segment = segmentOf(store.path, 0, SEGMENT);
  overwrite(segment, store.end + 9000, Buffer.from("torn near"));
  overwrite(segment, SEGMENT / 2, Buffer.from("torn far"));
  assert.match((await verifyStore(store.path, { disk: blindDisk })).notes.join(), /torn tail/);
  await (await openBroker(store.path, {}, { disk: blindDisk })).close();
  for (const text of ["torn near", "torn far"]) {
    assert.ok(salvaged(store.path).includes(text), text);
    assert.ok(!fs.readFileSync(segment).includes(text), text);
  }
});

test("a start does not read the blank end of a large segment", async () => {
  using store = await storeOf(hundred, "1GiB");
  let readBytes = 0;
  const count = (bytes) => {
    readBytes += bytes;
    return bytes;
  };
  const disk = interceptedDisk((call, _, proceed) =>
    call === "file.read" ? proceed().then(count) : proceed(),
  );
  await (await openBroker(store.path, {}, { disk })).close();
  assert.ok(readBytes > 0 && readBytes < 8 << 20, `${readBytes} bytes were read`);
});

test("where reserving rewrites a range, a slow reservation overwrites no append", async () => {
  using dir = scratchDir();
  const slowRead = Promise.withResolvers();
  const slowWrite = Promise.withResolvers();
  const disk = {
    ...realDisk,
    async open(path, mode) {
      const file = await realDisk.open(path, mode);
      file.reserve = async (position, length, lane) => {
        const bytes = Buffer.alloc(length);
        await file.read(bytes, position);
        if (lane === "background") {
          slowRead.resolve();
          await slowWrite.promise;
        }
        await file.write(bytes, position);
      };
      return file;
    },
  };
  const file = await MappedFile.open(dir.path, 0, 65_536, { disk, urgent: true });
  const warming = file.warm(0, 65_536, false);
  await slowRead.promise;
  const appending = file.append(Buffer.from("kept"));
  // Another file's append makes the same calls, so by the end of two this one would have ended, had it not waited.
  const other = await MappedFile.open(dir.path, 65_536, 65_536, { disk, urgent: true });
  for (const _ of [1, 2]) await other.append(Buffer.alloc(20_000));
  slowWrite.resolve();
  await Promise.all([warming, appending]);
  await Promise.all([file.shutdown(), other.shutdown()]);
  assert.equal(fs.readFileSync(file.path).toString("latin1", 0, 4), "kept");
});
