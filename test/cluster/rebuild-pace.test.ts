import assert from "node:assert/strict";
import { test } from "node:test";
import { FETCH_BYTES } from "../../src/cluster/replication/protocol.ts";
import { RebuildPace } from "../../src/cluster/replication/rebuild-pace.ts";
import { GIB, MIB } from "../../src/runtime/units.ts";

const FETCH_MS = 20;
const FETCHES = 500;

/** Copies beside writers whose rate is `load` times the most that the copy could take. Every wait passes at once. */
async function rebuild(load, lagBytes = 100 * GIB) {
  let nowMs = 0;
  const clock = {
    elapsed: () => nowMs,
    after(delayMs, callback) {
      nowMs += delayMs;
      queueMicrotask(callback);
      return () => {};
    },
  };
  const pace = new RebuildPace(clock, new AbortController().signal);
  const writtenBytes = () => (load * FETCH_BYTES * nowMs) / FETCH_MS;
  let end = 0;
  for (let fetches = 0; fetches < FETCHES && end < lagBytes; fetches++) {
    const [beganAtMs, from] = [nowMs, end];
    nowMs += FETCH_MS;
    end += FETCH_BYTES;
    await pace.afterFetch(beganAtMs, from, end, lagBytes + writtenBytes());
  }
  return { busy: ((end / FETCH_BYTES) * FETCH_MS) / nowMs, gain: end / writtenBytes() };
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
