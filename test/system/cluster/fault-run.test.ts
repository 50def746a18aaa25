import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { tool } from "../../../scripts/project.ts";
import { ROOT } from "../../support/server.ts";
import { FAULTS, faultRun } from "./fault-run.ts";
import { SLOW, sharedZooKeeper } from "./support.ts";

const zookeeper = sharedZooKeeper();

test("through one fault of each kind, nothing acknowledged is lost and nothing read is taken back", {
  timeout: 240_000,
}, async () => {
  const faults = Object.keys(FAULTS).length;
  const { violations, tally, logs } = await faultRun(zookeeper.server, { seed: 1, faults });
  assert.deepEqual(violations.slice(0, 20), [], logs);
  const least = {
    acknowledged: 100,
    read: 100,
    timers: 20,
    transactions: 30,
    deadLetters: 3,
    deletedSegments: 3,
    leaderChanges: 4,
  };
  for (const [name, count] of Object.entries(least)) assert.ok(tally[name] >= count, JSON.stringify(tally));
});

test("the checker catches a leader that acknowledges early", SLOW, async () => {
  const commandOf = () => [tool("bun"), join(ROOT, "test/support/programs/early-broker.ts")];
  const { violations } = await faultRun(zookeeper.server, {
    seed: 1,
    faults: 2,
    kinds: ["partition and kill"],
    commandOf,
  });
  assert.match(violations.join("\n"), /^acknowledged, then lost/m);
});

test("the checker catches brokers that let jobs expire, and open transactions go", SLOW, async () => {
  const { violations } = await faultRun(zookeeper.server, {
    seed: 1,
    faults: 1,
    kinds: ["stop of all, and an uneven start"],
    keepUnconsumed: false,
    transactionTimeout: "1s",
  });
  assert.match(violations.join("\n"), /^the group slow of . counts \d+ as expired/m);
  assert.match(violations.join("\n"), /^transaction open, then gone/m);
});
