import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { tool } from "../../../scripts/project.ts";
import { open } from "../../../src/index.ts";
import { Random } from "../../simulation/random.ts";
import { ROOT, scratchDir, until } from "../../support/server.ts";
import { FAULTS, faultRun } from "./fault-run.ts";
import { Lifetimes } from "./lifetimes.ts";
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
    policies: 5,
    purged: 5,
    erased: 5,
    limitedDeliveries: 50,
    results: 20,
    firings: 20,
    deletedSegments: 3,
    archiveFiles: 3,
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

test("the checker catches a broker that erases nothing, and loses every other message", SLOW, async () => {
  using dir = scratchDir();
  await using mq = await open(dir.path, { segmentSize: "1MiB" });
  const faulty = Object.fromEntries(
    ["sendBatch", "putTopic", "topic", "purge", "clean"].map((name) => [name, mq[name].bind(mq)]),
  );
  faulty.erase = async () => ({ erased: 1 });
  faulty.read = async (topic, options) => {
    const page = await mq.read(topic, options);
    return { ...page, messages: page.messages.filter(({ offset }) => offset % 2 === 0) };
  };
  const random = new Random(1);
  const lifetimes = new Lifetimes({ connect: () => faulty }, (count) => random.below(count));
  lifetimes.start();
  await until(() => lifetimes.tally.policies > 30);
  await lifetimes.stop();
  const violations = [...(await lifetimes.violations()), ...(await lifetimes.erasedIn(dir.path))].join("\n");
  for (const kind of [/^wanted, then lost/m, /^hidden, then back/m, /^erased, yet in/m])
    assert.match(violations, kind);
});
