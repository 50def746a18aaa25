/** Each system's libc is imitated over a real file, as its sources and manuals describe it. */
import assert from "node:assert/strict";
import { closeSync, fstatSync, ftruncateSync, openSync, readFileSync, readSync, writeSync } from "node:fs";
import { constants } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { bindBun } from "../../ffi/bun.ts";
import { bindDeno } from "../../ffi/deno.ts";
import { mmap } from "../../ffi/libc.ts";
import { DARWIN, LINUX, platformOf } from "../../ffi/platforms.ts";
import { SCRATCH_BYTES, sparseFileCalls } from "../../ffi/sparse-files.ts";
import { scratchDir } from "../support/server.ts";

const SIZE = 4 << 20;
const PAGE = 4096;
const { library } = platformOf(process.platform, process.arch);
const real = (process.versions.bun ? bindBun : bindDeno)(library, process.platform).symbols;
const scratch = mmap("scratch", SCRATCH_BYTES);

function imitate(platform, callsOf) {
  const errno = new Int32Array(1);
  const fail = (code) => {
    errno[0] = constants.errno[code];
    return -1;
  };
  const symbols = { pread: real.pread, pwrite: real.pwrite, ...callsOf(fail) };
  return sparseFileCalls({ platform, symbols, errno, scratch });
}

function sparseFile(pieces) {
  const parts = new DisposableStack();
  const path = join(parts.use(scratchDir()).path, "file");
  const descriptor = parts.adopt(openSync(path, "w+"), closeSync);
  ftruncateSync(descriptor, SIZE);
  for (const [position, length] of pieces)
    writeSync(descriptor, Buffer.alloc(length, "data"), 0, length, position);
  return { path, descriptor, [Symbol.dispose]: () => parts.dispose() };
}

const WITHOUT_FALLOCATE = {
  macOS: imitate(DARWIN, () => ({})),
  "a file system that lacks fallocate": imitate(LINUX, (fail) => ({ fallocate: () => fail("EOPNOTSUPP") })),
  "a file system that also writes a little at a time": imitate(LINUX, (fail) => ({
    fallocate: () => fail("ENOSYS"),
    pwrite: (descriptor, address, length, at) =>
      real.pwrite(descriptor, address, Math.min(length, 50_001), at),
  })),
};

for (const [system, { reserve }] of Object.entries(WITHOUT_FALLOCATE)) {
  test(`on ${system}, reserving puts blocks behind the range and changes no byte`, () => {
    using file = sparseFile([
      [PAGE - 10, 30],
      [SIZE / 4, 10_000],
    ]);
    const before = readFileSync(file.path);
    reserve(file.path, file.descriptor, PAGE + 5, SIZE / 2 - PAGE - 5);
    const allocated = fstatSync(file.descriptor).blocks * 512;
    assert.ok(allocated >= SIZE / 2 && allocated < SIZE * 0.6, `${allocated} bytes have blocks`);
    assert.ok(readFileSync(file.path).equals(before));
  });
}

test("a full disk fails a reservation, whichever way it is made", () => {
  using file = sparseFile([]);
  for (const [syscall, refusal] of [
    ["fallocate", "ENOSPC"],
    ["pwrite", "EOPNOTSUPP"],
  ]) {
    const { reserve } = imitate(LINUX, (fail) => ({
      fallocate: () => fail(refusal),
      pwrite: () => fail("ENOSPC"),
    }));
    assert.throws(() => reserve(file.path, file.descriptor, 0, PAGE), { syscall, code: "ENOSPC" });
  }
});

/** From inside data SEEK_DATA gives the next stretch, and SEEK_HOLE fails if the data runs to the file's end. */
const macOS = imitate(DARWIN, (fail) => ({
  lseek(descriptor, position, whence) {
    const page = Buffer.alloc(1);
    const isData = (at) => readSync(descriptor, page, 0, 1, at - (at % PAGE)) === 1 && page[0] !== 0;
    let at = position;
    while (at < SIZE && isData(at)) at += PAGE - (at % PAGE);
    while (whence === DARWIN.SEEK_DATA && at < SIZE && !isData(at)) at += PAGE - (at % PAGE);
    return at < SIZE ? at : fail("ENXIO");
  },
}));

test("on macOS, seeking from inside data stays there, and from a hole finds the next data", () => {
  using file = sparseFile([
    [0, 3 * PAGE],
    [SIZE - PAGE, PAGE],
  ]);
  const found = [0, 5000, 3 * PAGE, SIZE - 7].map((at) => macOS.seekData(file.path, file.descriptor, at));
  assert.deepEqual(found, [0, 5000, SIZE - PAGE, SIZE - 7]);
  using blank = sparseFile([[0, PAGE]]);
  assert.equal(macOS.seekData(blank.path, blank.descriptor, PAGE), -1);
});

test("where seeking is refused, any position may hold data, and a disk's error is still an error", () => {
  for (const code of ["EINVAL", "ENOTSUP", "ENOTTY"]) {
    const neither = imitate(LINUX, (fail) => ({ lseek: () => fail(code) }));
    const holesOnly = imitate(LINUX, (fail) => ({
      lseek: (_, position, whence) => (whence === LINUX.SEEK_HOLE ? position : fail(code)),
    }));
    for (const { seekData } of [neither, holesOnly]) assert.equal(seekData("/a/file", 0, 5000), 5000, code);
  }
  const { seekData } = imitate(LINUX, (fail) => ({ lseek: () => fail("EIO") }));
  assert.throws(() => seekData("/a/file", 0, 5000), { code: "EIO" });
});
