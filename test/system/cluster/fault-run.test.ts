import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { tool } from "../../../scripts/project.ts";
import { open } from "../../../src/index.ts";
import { Random } from "../../simulation/random.ts";
import { ROOT, scratchDir, until } from "../../support/server.ts";
import { faultRun } from "./fault-run.ts";
import { FAULTS } from "./fault-run-faults.ts";
import { Lifetimes } from "./lifetimes.ts";
import { SLOW } from "./support.ts";

test("through one fault of each kind, nothing acknowledged is lost and nothing read is taken back", {
  timeout: 400_000,
}, async () => {
  const faults = Object.keys(FAULTS).length;
  const { violations, tally, logs } = await faultRun({ seed: 1, faults });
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
    heal: 1,
    drain: 1,
    mends: 1,
  };
  const counts = { ...tally, ...tally.moves };
  for (const [name, count] of Object.entries(least)) assert.ok(counts[name] >= count, JSON.stringify(tally));
});

test("the checker catches a leader that acknowledges early, and brokers that let jobs and transactions go", {
  timeout: 200_000,
}, async () => {
  const command = [tool("bun"), join(ROOT, "test/support/programs/early-broker.ts")];
  const careless = { keepUnconsumed: false, transactionTimeout: "1s" };
  const runs = await Promise.all([
    faultRun({ seed: 1, faults: 2, kinds: ["partition and kill"], command }),
    faultRun({ seed: 1, faults: 1, kinds: ["stop of all, and an uneven start"], ...careless }),
  ]);
  const [ofEarly, ofCareless] = runs.map(({ violations }) => violations.join("\n"));
  assert.match(ofEarly, /^acknowledged, then lost/m);
  assert.match(ofCareless, /^the group slow of . counts \d+ as expired/m);
  assert.match(ofCareless, /^transaction open, then gone/m);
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
  const lifetimes = new Lifetimes({ connect: () => faulty }, (count) => random.below(count), 10);
  lifetimes.start();
  await until(() => lifetimes.tally.policies > 30);
  await lifetimes.stop();
  // The disk is searched first: the other check cleans, which may drop every message that was to be erased.
  const violations = [...(await lifetimes.erasedIn(dir.path)), ...(await lifetimes.violations())].join("\n");
  for (const kind of [/^wanted, then lost/m, /^hidden, then back/m, /^erased, yet in/m])
    assert.match(violations, kind);
});
