import assert from "node:assert/strict";
import { test } from "node:test";
import { PATIENT } from "../support/server.ts";
import { JobWorkload } from "./job-workload.ts";
import { simulate, Tally } from "./simulation.ts";

test("power cuts in every mode lose nothing that was promised, and invent nothing", PATIENT, async () => {
  const tally = new Tally();
  for (let seed = 0; seed < 16; seed++) await simulate(seed, { powerCuts: 25, tally });
  for (const [name, count] of Object.entries(tally)) assert.ok(count > 0, `the run had no ${name}`);
});

test("a seed replays the same calls", PATIENT, async () => {
  const traces = [[], []];
  for (const lines of traces) await simulate(5, { powerCuts: 10, trace: (line) => lines.push(line) });
  assert.ok(traces[0].length > 100);
  assert.deepEqual(traces[0], traces[1]);
});

test("a lease that is lost while the padding before it survives cannot be acknowledged", PATIENT, () =>
  simulate(651, { powerCuts: 25, workloads: [JobWorkload] }),
);

const FLUSHES = {
  "a segment": (call, path) => call !== "syncDirectory" && path.includes("commitlog/"),
  "the log's directory": (call, path) => call === "syncDirectory" && path.endsWith("commitlog"),
  "the store's directory": (call, path) => call === "syncDirectory" && path === "/data",
};

for (const [name, skipsFlush] of Object.entries(FLUSHES)) {
  test(`with the flush of ${name} taken out, the simulation finds the loss`, PATIENT, async () => {
    await assert.rejects(async () => {
      for (let seed = 0; seed < 20; seed++) await simulate(seed, { powerCuts: 25, skipsFlush });
    }, /Seed \d+ failed: .*(Lost|missing|damaged|gone|wrong length|is 0 bytes long)/);
  });
}

test(
  "with the flush of appends taken out, every seed fails, some on the model's own count",
  PATIENT,
  async () => {
    const skipsFlush = (call, path) => call === "msync" && path.includes("commitlog/");
    const failures = [];
    for (let seed = 0; seed < 80; seed += 4)
      await simulate(seed, { powerCuts: 25, skipsFlush }).catch((error) => failures.push(error.message));
    assert.equal(failures.length, 20);
    assert.match(failures.join("\n"), /failed: Lost a write/);
  },
);

test(
  "with the flush of appends taken out, the model of jobs finds what `sync` promised",
  PATIENT,
  async () => {
    const skipsFlush = (call, path) => call === "msync" && path.includes("commitlog/");
    const failures = [];
    for (let seed = 0; seed < 400; seed += 4)
      await simulate(seed, { powerCuts: 25, skipsFlush, workloads: [JobWorkload] }).catch((error) =>
        failures.push(error.message),
      );
    assert.equal(failures.length, 100);
    for (const finding of [
      /Lost a job/,
      /Lost a transaction/,
      /settled message returned/,
      /attempt was forgotten/,
    ])
      assert.match(failures.join("\n"), finding);
  },
);

const nothing = async () => {};
const SABOTAGES = {
  "timers are not copied forward": [/Lost a timer/, ({ timers }) => (timers.copyForward = nothing)],
  "transactions are not copied forward": [
    /damaged/,
    ({ transactions }) => (transactions.copyForward = nothing),
  ],
  "retries are not copied forward": [
    /could not expire/,
    ({ quota }) => Object.defineProperty(quota, "limitBytes", { value: 0 }),
  ],
  "timers fire early": [
    /fired early/,
    ({ timers }) => {
      const admit = timers.admit.bind(timers);
      timers.admit = (dueAt) => admit(dueAt - 200);
    },
  ],
  "a start forgets which timers fired": [
    /twice|long settled/,
    ({ journal }) => (journal.state.timers.next = { term: 0, logOffset: 0 }),
  ],
  "settlements are not written": [
    /settled message returned|long settled/,
    ({ journal }) => {
      const record = journal.record.bind(journal);
      journal.record = (event) =>
        event.type === "settle" ? journal.state.applyEvent(event, 0) : record(event);
    },
  ],
  "a start forgets which order keys are busy": [
    /Out of order/,
    ({ journal }) => {
      for (const { chains } of journal.state.groups)
        for (const [name, chain] of chains) if (chain.blocked === 0) chains.delete(name);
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
    let found = "";
    for (let seed = 0; seed < 60 && !finding.test(found); seed++)
      await simulate(seed, { powerCuts: 25, workloads: [Sabotaged] }).catch(
        (error) => (found = error.message),
      );
    assert.match(found, finding);
  });
}
