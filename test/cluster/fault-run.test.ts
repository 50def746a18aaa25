import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { tool } from "../../scripts/project.ts";
import { ROOT } from "../support/server.ts";
import { FAULTS, faultRun } from "./fault-run.ts";
import { SLOW, sharedZooKeeper } from "./support.ts";

const zookeeper = sharedZooKeeper();

test(
  "through one fault of each kind, nothing acknowledged is lost and nothing read is taken back",
  SLOW,
  async () => {
    const faults = Object.keys(FAULTS).length;
    const { violations, tally, logs } = await faultRun(zookeeper.server, { seed: 1, faults });
    assert.deepEqual(violations.slice(0, 20), [], logs);
    assert.ok(tally.acknowledged > 100 && tally.read > 100 && tally.leaderChanges > 3, JSON.stringify(tally));
  },
);

test("the checker catches a leader that acknowledges early", SLOW, async () => {
  const commandOf = () => [tool("bun"), join(ROOT, "test/support/programs/early-broker.ts")];
  const { violations } = await faultRun(zookeeper.server, {
    seed: 1,
    faults: 1,
    kinds: ["partition and kill"],
    commandOf,
  });
  assert.match(violations.join("\n"), /^acknowledged, then lost/m);
});
