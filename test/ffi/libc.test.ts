import assert from "node:assert/strict";
import { closeSync, fstatSync, ftruncateSync, openSync, readFileSync, writeSync } from "node:fs";
import { constants, uptime as uptimeSeconds } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { blocking, isResident, memoryAt, mmap, tryLock, uptime } from "../../ffi/libc.ts";
import { platformOf } from "../../ffi/platforms.ts";
import { signaturesFor } from "../../ffi/symbols.ts";
import { callOn } from "../../src/store/disk/threads.ts";
import { PATIENT, scratchDir } from "../support/server.ts";
import { launchProgram, linuxTest, lockedBytes } from "../support/store.ts";

const SIZE = 1 << 20;
const NO_DESCRIPTOR = 1_000_000;
const UNMAPPED = 65536;

function sparseFile() {
  const dir = scratchDir();
  const path = join(dir.path, "file");
  const descriptor = openSync(path, "w+");
  ftruncateSync(descriptor, SIZE);
  const dispose = () => {
    closeSync(descriptor);
    dir[Symbol.dispose]();
  };
  return { path, descriptor, [Symbol.dispose]: dispose };
}

function mapped(path, descriptor) {
  const address = mmap(path, SIZE, descriptor);
  return {
    address,
    bytes: Buffer.from(memoryAt(address, SIZE)),
    [Symbol.dispose]: () => blocking.munmap(path, address, SIZE),
  };
}

function failure(syscall, code) {
  const errno = constants.errno[code];
  const message = `${syscall} failed on /a/file: ${code} (errno ${errno})`;
  return { name: "SystemCallError", syscall, path: "/a/file", code, errno, message };
}

linuxTest("a failed call names the call, the file and the errno", () => {
  const path = "/a/file";
  for (const [syscall, code, call] of [
    ["mmap", "EBADF", () => mmap(path, SIZE, NO_DESCRIPTOR)],
    ["munmap", "EINVAL", () => blocking.munmap(path, 1, 1)],
    ["msync", "ENOMEM", () => blocking.msync(path, UNMAPPED, 1)],
    ["mlock", "ENOMEM", () => blocking.mlock(path, UNMAPPED, 1)],
    ["munlock", "ENOMEM", () => blocking.munlock(path, UNMAPPED, 1)],
    ["madvise", "ENOMEM", () => blocking.willNeed(path, UNMAPPED, 1)],
    ["mincore", "ENOMEM", () => isResident(path, UNMAPPED, 1)],
    ["fallocate", "EBADF", () => blocking.reserve(path, NO_DESCRIPTOR, 0, 1)],
    ["pwrite", "EBADF", () => blocking.pwrite(path, NO_DESCRIPTOR, UNMAPPED, 1, 0)],
    ["lseek", "EBADF", () => blocking.seekData(path, NO_DESCRIPTOR, 0)],
    ["fcntl", "EBADF", () => tryLock(path, NO_DESCRIPTOR)],
  ]) {
    assert.throws(call, failure(syscall, code));
  }
});

test("a call that fails on another thread gives the same error", async () => {
  await assert.rejects(
    callOn("background", "seekData", "/a/file", NO_DESCRIPTOR, 0),
    failure("lseek", "EBADF"),
  );
});

test("a mapping and its file are the same bytes, and a flush takes a range off a page's edge", () => {
  using file = sparseFile();
  using region = mapped(file.path, file.descriptor);
  region.bytes.write("mapped", 5000);
  blocking.msync(file.path, region.address + 5000, 6);
  writeSync(file.descriptor, Buffer.from("written"), 0, 7, 9000);
  assert.equal(readFileSync(file.path).toString("latin1", 5000, 5006), "mapped");
  assert.equal(region.bytes.toString("latin1", 9000, 9007), "written");
});

linuxTest("reserving puts blocks behind a range, and keeps the file's length", () => {
  using file = sparseFile();
  assert.equal(fstatSync(file.descriptor).blocks, 0);
  blocking.reserve(file.path, file.descriptor, SIZE / 2, SIZE / 4);
  const { blocks, size } = fstatSync(file.descriptor);
  assert.deepEqual([blocks * 512, size], [SIZE / 4, SIZE]);
});

test("seeking finds data past a hole, and -1 past the last data", () => {
  using file = sparseFile();
  writeSync(file.descriptor, Buffer.from("x"), 0, 1, SIZE / 2);
  assert.equal(blocking.seekData(file.path, file.descriptor, 0), SIZE / 2);
  assert.equal(blocking.seekData(file.path, file.descriptor, SIZE - 1), -1);
});

linuxTest("populating brings pages in, and mlock pins them until munlock", () => {
  using region = mapped("memory");
  assert.equal(isResident("memory", region.address, SIZE), false);
  blocking.populate("memory", region.address, SIZE, "write");
  assert.equal(isResident("memory", region.address, SIZE), true);
  const before = lockedBytes();
  blocking.mlock("memory", region.address, 65536);
  assert.equal(lockedBytes(), before + 65536);
  blocking.munlock("memory", region.address, 65536);
  assert.equal(lockedBytes(), before);
});

linuxTest("populating a page that a touch would die on is an error", () => {
  using file = sparseFile();
  using region = mapped(file.path, file.descriptor);
  ftruncateSync(file.descriptor, 0);
  for (const access of ["read", "write"]) {
    assert.throws(() => blocking.populate(file.path, region.address, 1, access), { code: "EFAULT" });
  }
});

test(
  "the lock excludes a second open and a classic lock, even after another descriptor closes",
  PATIENT,
  async () => {
    using file = sparseFile();
    assert.equal(tryLock(file.path, file.descriptor), true);
    const second = openSync(file.path, "r+");
    assert.equal(tryLock(file.path, second), false);
    closeSync(second);
    await using rival = launchProgram("classic-lock", [file.path], "bun");
    assert.equal((await rival.printed(/locked|refused/))[0], "refused");
  },
);

test("a classic lock excludes the lock until its process ends", PATIENT, async () => {
  using file = sparseFile();
  await using rival = launchProgram("classic-lock", [file.path], "bun");
  assert.equal((await rival.printed(/locked|refused/))[0], "locked");
  assert.equal(tryLock(file.path, file.descriptor), false);
  rival.child.stdin.end();
  await rival.ended;
  assert.equal(tryLock(file.path, file.descriptor), true);
});

test("each system binds only the symbols it has, and any other system is refused with a remedy", () => {
  const [linux, darwin] = ["linux", "darwin"].map(
    (system) => new Set(Object.keys(signaturesFor(system, String))),
  );
  assert.deepEqual(
    [...linux.difference(darwin)],
    ["fdatasync", "fstatfs", "waitid", "sync_file_range", "fallocate", "statvfs", "__errno_location"],
  );
  assert.deepEqual([...darwin.difference(linux)], ["__error"]);
  assert.throws(() => platformOf("win32", "x64"), /win32 x64; use Linux or macOS/);
  assert.throws(() => platformOf("linux", "ia32"), /linux ia32/);
});

test("uptime is the system's, in milliseconds", () => {
  const [before, ms, after] = [uptimeSeconds(), uptime(), uptimeSeconds()];
  assert.ok(ms >= (before - 1) * 1000 && ms <= (after + 1) * 1000, `${ms} ms, and ${before} s`);
});
