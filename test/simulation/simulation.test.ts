import assert from "node:assert/strict";
import { test } from "node:test";
import { Journal } from "../../src/broker/journal.ts";
import { BrokerKeeper } from "../../src/broker/retention/keeper.ts";
import { Scheduler } from "../../src/runtime/scheduler.ts";
import { SteadyClock } from "../../src/runtime/steady-clock.ts";
import { CONTROL_TOPIC } from "../../src/store/format/topics.ts";
import { BlockSums } from "../../src/store/queues/block-sums.ts";
import { Visibility } from "../../src/store/queues/visibility.ts";
import { ArchiveCleaner } from "../../src/store/retention/archive-cleaner.ts";
import { Store } from "../../src/store/store.ts";
import { PATIENT } from "../support/server.ts";
import { ARCHIVE_DIRECTORY } from "./archive-files.ts";
import { JobWorkload } from "./job-workload.ts";
import { MessageWorkload } from "./message-workload.ts";
import { PolicyWorkload } from "./policy-workload.ts";
import { assertFinds, PLAIN, replaced } from "./sabotage.ts";
import { HAZARDS } from "./scenario.ts";
import { SimulatedClock } from "./simulated-clock.ts";
import { simulate, Tally, WORKLOADS } from "./simulation.ts";

/** The last six make the rarest events common enough for a short run. */
const MIXES = [
  { workloads: WORKLOADS.plain },
  { hazards: HAZARDS },
  { workloads: WORKLOADS.all },
  { workloads: [PolicyWorkload] },
  { hazards: ["idempotencyKeys", "seeks"], workloads: [JobWorkload] },
  { hazards: ["maxSize"], workloads: [MessageWorkload], settings: { whenFull: "drop-oldest" } },
  { workloads: WORKLOADS.limits },
  { workloads: WORKLOADS.schedules },
  { workloads: WORKLOADS.moves },
];

test("power cuts in every mode lose nothing that was promised, and invent nothing", PATIENT, async () => {
  const tally = new Tally();
  const missing = () => Object.keys(tally).filter((name) => tally[name] === 0);
  for (let seed = 0; seed < 10 || missing().length > 0; seed++) {
    assert.ok(seed < 100, `the run had no ${missing()}`);
    await simulate(seed, { powerCuts: 25, tally, ...MIXES[seed % MIXES.length] });
  }
});

/** A change to the workloads can make a seed take another course. It is then just one more run. */
const SEEDS_OF_RARE_RACES = {
  "a look-up while a segment is retired": 2697,
  "a superseded dead letter, after compaction has been turned off": 3370,
  "a retry behind a last lease that has just run out": 2736,
};

for (const [race, seed] of Object.entries(SEEDS_OF_RARE_RACES))
  test(`the model holds for ${race}`, PATIENT, () => simulate(seed, { powerCuts: 25 }));

test("a seed replays the same calls", PATIENT, async () => {
  const traces = [[], []];
  for (const lines of traces)
    await simulate(5, {
      powerCuts: 10,
      hazards: HAZARDS,
      workloads: WORKLOADS.all,
      trace: (line) => lines.push(line),
    });
  assert.ok(traces[0].length > 100);
  assert.deepEqual(traces[0], traces[1]);
});

const FLUSHES = {
  "a segment": (call, path) => call !== "syncDirectory" && path.includes("commitlog/"),
  "the log's directory": (call, path) => call === "syncDirectory" && path.endsWith("commitlog"),
  "the store's directory": (call, path) => call === "syncDirectory" && path === "/data",
};

for (const [name, skipsFlush] of Object.entries(FLUSHES)) {
  test(`with the flush of ${name} taken out, the simulation finds the loss`, PATIENT, async () => {
    await assert.rejects(async () => {
      for (let seed = 0; seed < 20; seed++) await simulate(seed, { ...PLAIN, skipsFlush });
    }, /Seed \d+ failed: .*(Lost|missing|damaged|gone|wrong length|is 0 bytes long|not a store)/);
  });
}

test(
  "with the flush of appends taken out, nearly every seed fails, some on the model's own count",
  PATIENT,
  async () => {
    const skipsFlush = (call, path) => call === "msync" && path.includes("commitlog/");
    const failures = [];
    for (let seed = 0; seed < 80; seed += 4)
      await simulate(seed, { ...PLAIN, skipsFlush }).catch((error) => failures.push(error.message));
    assert.ok(failures.length >= 18);
    assert.match(failures.join("\n"), /failed: Lost a write/);
  },
);

test(
  "with the flush of appends taken out, the model of jobs finds what `sync` promised",
  PATIENT,
  async () => {
    const skipsFlush = (call, path) => call === "msync" && path.includes("commitlog/");
    let unseen = [/Lost a job/, /Lost a transaction/, /settled message returned/, /attempt was forgotten/];
    for (let seed = 0; seed < 2000 && unseen.length > 0; seed += 4)
      await simulate(seed, { ...PLAIN, skipsFlush, workloads: [JobWorkload] }).catch((error) => {
        unseen = unseen.filter((finding) => !finding.test(error.message));
      });
    assert.deepEqual(unseen, []);
  },
);

const nothing = async () => {};
const SABOTAGES = {
  "the quota has no room to hold a retry": [
    /could not expire/,
    ({ quota }) => Object.defineProperties(quota, { limitBytes: { value: 0 }, check: { value() {} } }),
  ],
  "timers fire early": [
    /fired early/,
    ({ timers, sender }) => {
      const [admit, send] = [timers.admit.bind(timers), sender.send.bind(sender)];
      timers.admit = (dueAt) => admit(dueAt - 200);
      // The answer would give it away.
      sender.send = (...given) => send(...given).then((sent) => ({ ...sent, dueAt: undefined }));
    },
  ],
  "a start forgets which timers fired": [
    /twice|long settled/,
    ({ state }) => (state.timers.next = { term: 0, logOffset: 0 }),
  ],
  "settlements are not written": [
    /settled message returned|long settled/,
    ({ state, journal }) => {
      const append = journal.append.bind(journal);
      journal.append = (entries) => {
        const { event } = entries.at(-1) ?? {};
        return event?.type === "settle" ? state.applyEvent(event, 0) : append(entries);
      };
    },
  ],
  "a start forgets which order keys are busy": [
    /Out of order/,
    ({ state }) => {
      for (const { keys, pending } of state.groups) {
        for (const message of pending.values()) {
          const key = keys.find(message.keyName);
          if (!key || key.ranges.length > 0) continue;
          key.messages.clear();
          keys.review(key);
        }
      }
    },
  ],
};

for (const [name, [finding, sabotage]] of Object.entries(SABOTAGES)) {
  test(`when ${name}, the model of jobs finds it`, PATIENT, async () => {
    class Sabotaged extends JobWorkload {
      check(life) {
        sabotage(life.broker.services);
        return super.check(life);
      }
    }
    await assertFinds(finding, { workloads: [Sabotaged] });
  });
}

for (const [name, topic, finding] of [
  ["timers", CONTROL_TOPIC.timer, /Lost a timer|Lost a job/],
  ["transactions", CONTROL_TOPIC.prepared, /Lost a transaction|Lost a job|damaged/],
]) {
  test(`when ${name} are not archived, the model of jobs finds it`, PATIENT, async () => {
    using _ = replaced(
      BrokerKeeper.prototype,
      "wantsParked",
      (wants) =>
        async function (record) {
          return record.topic !== topic && wants.call(this, record);
        },
    );
    await assertFinds(finding, { workloads: [JobWorkload] });
  });
}

test("when held retries and dead letters are not archived, the model of jobs finds it", PATIENT, async () => {
  using _ = replaced(BrokerKeeper.prototype, "heldLogOffsets", () => () => []);
  await assertFinds(/could not expire|damaged/, { workloads: [JobWorkload] });
});

test(
  "when a clean leaves erased messages in the archive, the model of policies finds them",
  PATIENT,
  async () => {
    using _ = replaced(
      ArchiveCleaner.prototype,
      "rewrite",
      (rewrite) =>
        function (files, keeper, reason, signal) {
          return reason.includes("erased") ? nothing() : rewrite.call(this, files, keeper, reason, signal);
        },
    );
    await assertFinds(/Erased bytes are left.*\.arc/, { workloads: [PolicyWorkload] });
  },
);

test("when hidden records are not kept for their keys, the model of policies finds it", PATIENT, async () => {
  using _ = replaced(BrokerKeeper.prototype, "keptKeysOf", () => () => undefined);
  await assertFinds(/Forgot an idempotency key/, { workloads: [PolicyWorkload] });
});

test("when a snapshot leaves out what was erased, the model of policies finds it", PATIENT, async () => {
  using _ = replaced(Visibility, "restore", (restore) => (saved) => restore({ ...saved, erased: [] }));
  await assertFinds(/came back/, { workloads: [PolicyWorkload] });
});

test(
  "when a message is hidden before its group has it, the model of policies finds it",
  PATIENT,
  async () => {
    using _ = replaced(
      Journal.prototype,
      "rulesOf",
      (rulesOf) =>
        function (topic) {
          return { ...rulesOf.call(this, topic), keepsUnconsumed: false };
        },
    );
    await assertFinds(/Lost a wanted message/, { workloads: [PolicyWorkload] });
  },
);

for (const [name, call] of [
  ["an archive file", "sync"],
  ["the archive's directory", "syncDirectory"],
]) {
  test(`with the flush of ${name} taken out, the simulation finds the loss`, PATIENT, async () => {
    const skipsFlush = (made, path) => made === call && path.startsWith(ARCHIVE_DIRECTORY);
    await assertFinds(/The archive file .* is damaged/, { workloads: [PolicyWorkload], skipsFlush });
  });
}

test("when the cleaner starts before it is told what to keep, a slow start finds it", PATIENT, async () => {
  using _build = replaced(Store, "build", (build) => async (...given) => {
    const store = await build(...given);
    store.start({ beforeTrim: async () => true, afterTrim: nothing, onHighWater() {} });
    await store.settings.disk.stat(store.paths.root);
    return store;
  });
  using _start = replaced(
    Scheduler.prototype,
    "start",
    (start) =>
      function () {
        if (!this.isStarted) start.call(this);
      },
  );
  await assertFinds(/Lost|damaged/, {
    // Only a store that has no archive yet can lose anything so.
    powerCuts: 8,
    hazards: ["stalls"],
    workloads: [JobWorkload],
    settings: { retention: "3s", cleanDelay: 0 },
  });
});

test("when queue files are trusted, damage finds it", PATIENT, async () => {
  using _ = replaced(BlockSums.prototype, "matches", () => () => true);
  await assertFinds(/Lost|damaged|outside|another message/, {
    hazards: ["damage"],
    workloads: [MessageWorkload],
  });
});

for (const [reading, finding] of [
  ["now", /wrong store time/],
  ["earliest", /Deleted early|Lost an unexpired/],
]) {
  test(`when the clock's \`${reading}\` believes every reading, a step finds it`, PATIENT, async () => {
    const { now } = SteadyClock.prototype;
    using _ = replaced(
      SteadyClock.prototype,
      reading,
      () =>
        function () {
          now.call(this);
          return this.reading;
        },
    );
    await assertFinds(finding, {
      hazards: ["steps"],
      workloads: [MessageWorkload],
      settings: { segmentSize: "4KiB", retention: "10s" },
    });
  });
}

test("when a sleep passes for a step, the simulation finds it", PATIENT, async () => {
  using _ = replaced(SimulatedClock.prototype, "uptime", () => SimulatedClock.prototype.elapsed);
  await assertFinds(/wrong (store|due) time/, { hazards: ["steps"] });
});

test(
  "when a look at the disk lets sends into a segment that is over its budget, a full store finds it",
  PATIENT,
  async () => {
    class Sabotaged extends MessageWorkload {
      check(life) {
        const { space, log } = life.broker.store;
        let clearUntil = 0;
        Object.defineProperty(space, "clearUntil", {
          get: () => clearUntil,
          set: (offset) => (clearUntil = space.refusal ? 0 : Math.max(offset, log.end + 4096)),
        });
        return super.check(life);
      }
    }
    const settings = {
      whenFull: "drop-oldest",
      segmentSize: "256KiB",
      cleanDelay: "60s",
      cleanInterval: "60s",
    };
    await assertFinds(/Dropped too much/, { hazards: ["maxSize"], workloads: [Sabotaged], settings });
  },
);
