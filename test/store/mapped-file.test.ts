import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { basename } from "node:path";
import { test } from "node:test";
import { realDisk } from "../../src/store/disk/real-disk.ts";
import { MappedFile } from "../../src/store/index.ts";
import { WriteBufferPool } from "../../src/store/mapped/write-buffers.ts";
import { ManualClock } from "../support/manual-clock.ts";
import { PATIENT, scratchDir } from "../support/server.ts";
import {
  heldUnder,
  interceptedDisk,
  launchProgram,
  linuxTest,
  systemError,
  WRITE_MODES,
} from "../support/store.ts";

const PAGE = 4096;
const SIZE = 16 * PAGE;
const ones = (length) => new Uint8Array(length).fill(1);
const positions = (file) => [file.wrotePosition, file.committedPosition, file.flushedPosition];

async function newFile({ writeMode = "mapped", ...options } = {}) {
  const stack = new AsyncDisposableStack();
  const dir = stack.use(scratchDir()).path;
  const buffers = writeMode === "buffered" ? await WriteBufferPool.create(realDisk, SIZE) : undefined;
  stack.defer(() => buffers?.close());
  const file = await MappedFile.open(dir, SIZE, SIZE, { ...options, buffers });
  stack.defer(() => file.shutdown());
  return { dir, file, buffers, [Symbol.asyncDispose]: () => stack.disposeAsync() };
}

test("a new file is named by its offset, has its full length and takes no blocks", async () => {
  await using made = await newFile();
  assert.equal(basename(made.file.path), "00000000000000065536");
  const { size, blocks } = statSync(made.file.path);
  assert.deepEqual([size, blocks, ...positions(made.file)], [SIZE, 0, 0, 0, 0]);
  await assert.rejects(MappedFile.open(made.dir, SIZE, PAGE), { code: "store_damaged" });
});

test("an impossible size or offset is refused, and makes no file", async () => {
  using dir = scratchDir();
  for (const size of [0, -1, 1.5, Number.NaN, 2 ** 31, "4096"]) {
    await assert.rejects(MappedFile.open(dir.path, 0, size), { code: "invalid_setting" });
  }
  for (const offset of [-1, 0.5, 1e21, undefined]) {
    await assert.rejects(MappedFile.open(dir.path, offset, PAGE), { code: "invalid_offset" });
  }
  assert.deepEqual(readdirSync(dir.path), []);
});

test("buffered bytes are written, then committed, then flushed, and readable only once committed", async () => {
  await using made = await newFile({ writeMode: "buffered" });
  const { file } = made;
  await file.append(ones(10));
  await file.flush();
  assert.deepEqual([...positions(file), readFileSync(file.path)[0]], [10, 0, 0, 0]);
  assert.throws(() => file.slice(0, 1), { code: "invalid_offset" });
  await file.commit();
  assert.deepEqual([...positions(file), readFileSync(file.path)[0]], [10, 10, 0, 1]);
  await file.flush();
  assert.deepEqual(positions(file), [10, 10, 10]);
});

test("a file that is shut down gives its write buffer back", async () => {
  await using made = await newFile({ writeMode: "buffered" });
  const buffer = made.buffers.borrow(1);
  made.buffers.giveBack(buffer);
  await made.file.append(ones(10));
  await made.file.shutdown();
  assert.ok(made.buffers.borrow(1) === buffer);
});

for (const writeMode of WRITE_MODES) {
  test(`${writeMode}: leastPages counts the page edges crossed, and a full file is always due`, async () => {
    await using made = await newFile({ writeMode });
    const { file } = made;
    const after = async (length) => {
      await file.append(ones(length));
      return [await file.commit(2), await file.flush(2)];
    };
    assert.deepEqual(await after(2 * PAGE - 1), [writeMode === "mapped" ? 2 * PAGE - 1 : 0, 0]);
    assert.deepEqual(await after(1), [2 * PAGE, 2 * PAGE]);
    assert.deepEqual(await after(14 * PAGE - 1), [SIZE - 1, SIZE - 1]);
    assert.equal(await file.append(ones(2)), false);
    assert.deepEqual(await after(1), [SIZE, SIZE]);
  });

  test(`${writeMode}: a failed flush is never tried again`, async () => {
    let failing = false;
    const disk = interceptedDisk((call, _, proceed) =>
      failing && call.endsWith(".sync") ? Promise.reject(systemError("EIO")) : proceed(),
    );
    await using made = await newFile({ writeMode, disk });
    await made.file.append(ones(10));
    await made.file.commit();
    for (failing of [true, false]) await assert.rejects(made.file.flush(), { code: "EIO" });
    assert.equal(made.file.flushedPosition, 0);
  });
}

test("a slice is a view of the file, within what is committed", async () => {
  await using made = await newFile();
  await made.file.append(Uint8Array.of(1, 2, 3));
  using slice = made.file.slice(1);
  assert.deepEqual([...slice.bytes], [2, 3]);
  made.file.setPosition(1);
  await made.file.append(Uint8Array.of(8, 9));
  assert.deepEqual([...slice.bytes], [8, 9]);
  for (const range of [[-1, 1], [0, 4], [4], [0.5, 1], [0, Number.NaN]]) {
    assert.throws(() => made.file.slice(...range), { code: "invalid_offset" });
  }
});

test("shutdown refuses new holds, and the last release unmaps", async () => {
  const before = MappedFile.mapped;
  await using made = await newFile({ clock: new ManualClock() });
  const { file } = made;
  await file.append(ones(4));
  const [first, second] = [file.slice(0), file.slice(0)];
  assert.equal(await file.shutdown(1000), false);
  assert.equal(file.hold(), false);
  assert.throws(() => file.slice(0), { code: "stopping" });
  await assert.rejects(file.append(ones(1)), { code: "stopping" });
  first.release();
  first.release();
  assert.deepEqual([...second.bytes], [1, 1, 1, 1]);
  assert.deepEqual(MappedFile.mapped, { files: before.files + 1, bytes: before.bytes + SIZE });
  second.release();
  assert.equal(second.bytes.length, 0);
  assert.deepEqual(MappedFile.mapped, before);
});

linuxTest("a held file is deleted by force once the interval has passed", async () => {
  const clock = new ManualClock();
  const before = MappedFile.mapped;
  await using made = await newFile({ clock });
  const { file } = made;
  await file.append(ones(4));
  const slice = file.slice(0);
  assert.equal(await file.destroy(120_000), false);
  await clock.advance(119_999);
  assert.deepEqual(
    [await file.destroy(120_000), existsSync(file.path), slice.bytes.length],
    [false, true, 4],
  );
  assert.equal(heldUnder(made.dir).length, 2);
  await clock.advance(1);
  assert.deepEqual(
    [await file.destroy(120_000), existsSync(file.path), slice.bytes.length],
    [true, false, 0],
  );
  slice.release();
  assert.deepEqual([heldUnder(made.dir), MappedFile.mapped], [[], before]);
});

test("a flush under way outlives a forced shutdown", async () => {
  await using made = await newFile();
  await made.file.append(ones(SIZE));
  assert.deepEqual(await Promise.all([made.file.flush(), made.file.shutdown()]), [SIZE, true]);
});

test(
  "a slice kept past shutdown, deletion or garbage collection never crashes the process",
  PATIENT,
  async () => {
    using dir = scratchDir();
    const { code, stdout, stderr } = await launchProgram("stale-slice", [dir.path]).ended;
    assert.equal(code, 0, stderr);
    assert.deepEqual(JSON.parse(stdout), {
      shutdown: [0, 0, 0],
      destroy: [0, 0, 0],
      collected: [SIZE, SIZE],
    });
  },
);
