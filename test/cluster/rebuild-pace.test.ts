import assert from "node:assert/strict";
import { test } from "node:test";
import { FETCH_BYTES } from "../../src/cluster/replication/protocol.ts";
import { RebuildPace } from "../../src/cluster/replication/rebuild-pace.ts";
import { GIB, KIB, MIB } from "../../src/runtime/units.ts";

const FETCH_MS = 20;
const FETCHES = 500;

/** Every wait passes at once. */
function startPace() {
  const clock = {
    nowMs: 0,
    elapsed: () => clock.nowMs,
    after(delayMs, callback) {
      clock.nowMs += delayMs;
      queueMicrotask(callback);
      return () => {};
    },
  };
  return { clock, pace: new RebuildPace(clock, new AbortController().signal) };
}

/** Copies beside writers whose rate is `load` times the most that the copy could take. */
async function rebuild(load, lagBytes = 100 * GIB) {
  const { clock, pace } = startPace();
  const writtenBytes = () => (load * FETCH_BYTES * clock.nowMs) / FETCH_MS;
  let end = 0;
  for (let fetches = 0; fetches < FETCHES && end < lagBytes; fetches++) {
    const [beganAtMs, from] = [clock.nowMs, end];
    clock.nowMs += FETCH_MS;
    end += FETCH_BYTES;
    await pace.afterFetch(beganAtMs, from, end, lagBytes + writtenBytes());
  }
  return { busy: ((end / FETCH_BYTES) * FETCH_MS) / clock.nowMs, gain: end / writtenBytes() };
}

/** The share of the time that goes to copying an archive, while the copy's log keeps up with a writer. */
async function copyArchive(reads, bytesPerRead) {
  const { clock, pace } = startPace();
  for (let end = 1; end <= reads; end++) {
    const beganAtMs = clock.nowMs;
    clock.nowMs += FETCH_MS;
    await pace.afterFetch(beganAtMs, end - 1, end, end);
    await pace.afterArchiveRead(beganAtMs, bytesPerRead);
  }
  return (reads * FETCH_MS) / clock.nowMs;
}

test("a copy never rests while nobody writes, nor when it is nearly level", async () => {
  assert.equal((await rebuild(0)).busy, 1);
  assert.equal((await rebuild(0.01, 64 * MIB)).busy, 1);
});

test("beside a few writes, copying takes a quarter of the time", async () => {
  assert.equal((await rebuild(0.05)).busy.toFixed(2), "0.25");
});

test("beside many writes, a copy goes half as fast again as the writers", async () => {
  for (const load of [0.2, 0.3, 0.45, 0.6])
    assert.equal((await rebuild(load)).gain.toFixed(1), "1.5", `${load}`);
});

test("a copy that cannot go so fast hardly rests", async () => {
  assert.ok((await rebuild(0.9)).busy > 0.99);
});

test("a small archive is copied with no rest, however many files it has, and a large one is paced", async () => {
  assert.equal(await copyArchive(1000, 10 * KIB), 1);
  assert.equal((await copyArchive(10_000, 2 * MIB)).toFixed(2), "0.25");
});
