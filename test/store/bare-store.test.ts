import assert from "node:assert/strict";
import { Draft, Store } from "../../src/store/index.ts";
import { DAY, test } from "../broker/groups/support.ts";
import { ManualClock } from "../support/manual-clock.ts";
import { scratchDir } from "../support/server.ts";

function append(store) {
  const draft = new Draft(new Uint8Array(1000));
  return store.writer.write("send", () => store.append(store.queues.of("t", 0), draft), draft);
}

function machineWith(state) {
  const machine = {
    restored: undefined,
    restore(saved) {
      machine.restored = saved;
    },
    apply() {},
    snapshot: () => state,
  };
  return machine;
}

test("a bare store's user can hold segments back, and hears of each trim", async () => {
  using dir = scratchDir();
  const clock = new ManualClock(1000 * DAY);
  const options = { clock, segmentBytes: 16_384, retentionMs: DAY, cleanPauseMs: 0 };
  await using store = await Store.open(dir.path, options);
  let [mayTrim, trims] = [false, 0];
  store.cleaner.beforeTrim = async () => mayTrim;
  store.cleaner.afterTrim = async () => void trims++;
  for (let n = 0; n < 40; n++) await append(store);
  clock.skip(2 * DAY);
  assert.equal((await store.cleaner.clean()).deletedSegments, 0);

  mayTrim = true;
  const { deletedSegments } = await store.cleaner.clean();
  assert.ok(deletedSegments > 0);
  assert.equal(trims, deletedSegments);
});

test("a bare store's user hears when there is more to read", async () => {
  using dir = scratchDir();
  await using store = await Store.open(dir.path, { segmentBytes: 16_384 });
  let seen = 0;
  store.onHighWater = () => {
    seen = store.queues.of("t", 0).maxOffset;
  };
  await append(store);
  assert.equal(seen, 1);
});

test("a user's state is saved as JSON.stringify gives it at the snapshot's instant", async () => {
  using dir = scratchDir();
  const state = {
    since: new Date(0),
    bytes: Buffer.from("a"),
    filler: "x".repeat(5000),
    totals: { count: 1 },
  };
  const machine = machineWith(state);
  const expected = JSON.parse(JSON.stringify(state));
  machine.snapshot = () => {
    state.totals.count = 1;
    queueMicrotask(() => state.totals.count++);
    return state;
  };
  await (await Store.open(dir.path, { segmentBytes: 16_384 }, machine)).close();

  const next = machineWith(undefined);
  await using _ = await Store.open(dir.path, {}, next);
  assert.deepEqual(next.restored, expected);
});
