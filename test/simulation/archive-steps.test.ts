import assert from "node:assert/strict";
import { test } from "node:test";
import { PATIENT } from "../support/server.ts";
import { PolicyWorkload } from "./policy-workload.ts";
import { cutAtEveryStep, Tally } from "./simulation.ts";

const SEGMENT_BYTES = 4096;
/** The cleaner works only when it is asked to. */
const OPTIONS = {
  hazards: [],
  workloads: [PolicyWorkload],
  settings: {
    segmentSize: SEGMENT_BYTES,
    retention: "1h",
    cleanDelay: "1h",
    cleanInterval: "1h",
    warm: false,
  },
};
const PLAIN = { bodyBytes: 20, delayMs: 0, orderKey: undefined };

/** Writes a segment with a little to keep, of which some is `ann`'s, and much that expires at once. */
async function fill(workload, life) {
  const [kept, brief, state] = workload.topics;
  if (kept.queueCount === 0) {
    await workload.put(life, kept, { retention: "forever" });
    await workload.put(life, brief, { retention: 1 });
    await workload.put(life, state, { retention: 0, compact: true });
  }
  await workload.send(life, kept, { ...PLAIN, key: "ann" });
  await workload.send(life, kept, { ...PLAIN, key: "bob" });
  await workload.send(life, state, { ...PLAIN, orderKey: "k1" });
  await workload.send(life, brief, { ...PLAIN, bodyBytes: 2000 });
  life.clock.skip(2);
  await life.broker.store.flush();
}

const clean = (workload, life) => workload.clean(life);

async function archive(workload, life, files) {
  while (life.broker.store.archive.files.length < files) {
    await fill(workload, life);
    await clean(workload, life);
  }
}

const SCRIPTS = {
  "a retirement": ["retirements", fill],
  "a rewrite": [
    "rewrites",
    async (workload, life) => {
      const [kept, , state] = workload.topics;
      await archive(workload, life, 1);
      await workload.put(life, kept, { retention: 1 });
      await workload.send(life, state, { ...PLAIN, orderKey: "k2" });
    },
  ],
  "a merge": [
    "merges",
    async (workload, life) => {
      await archive(workload, life, 7);
      await fill(workload, life);
    },
  ],
  "a scrub": [
    "rewrites",
    async (workload, life) => {
      const [kept] = workload.topics;
      await archive(workload, life, 1);
      await workload.send(life, kept, { ...PLAIN, key: "ann" });
      await workload.send(life, kept, { ...PLAIN, key: "ann", delayMs: 60_000 });
      await workload.erase(life, kept, { key: "ann" });
    },
  ],
};

// The seed chooses the flush and write modes, so each script has its own.
for (const [seed, [name, [counter, prepare]]] of Object.entries(SCRIPTS).entries()) {
  test(
    `a power cut at any step of ${name} loses nothing wanted, and brings nothing back`,
    PATIENT,
    async () => {
      const script = { prepare, run: clean, resume: clean };
      const tally = new Tally();
      const steps = await cutAtEveryStep(seed, { ...OPTIONS, tally }, script);
      assert.ok(tally[counter] > 0 && tally.archiveReads > steps, `${steps} steps did not reach ${name}`);
    },
  );
}
