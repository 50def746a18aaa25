/** A leader's store and a follower's, on simulated disks. The test carries the bytes between them. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { BROKER_SETTINGS } from "../../../src/broker/settings.ts";
import { isRepeat } from "../../../src/client/index.ts";
import { tooFewCopies } from "../../../src/cluster/refusals.ts";
import { parseSettings } from "../../../src/runtime/settings.ts";
import { openBroker } from "../../../src/server/open-broker.ts";
import { readListed } from "../../../src/store/archive/copy.ts";
import { withFile } from "../../../src/store/disk/files.ts";
import { segmentPath } from "../../../src/store/mapped/segment-names.ts";
import { Replica } from "../../../src/store/replication/replica.ts";
import { refused } from "../../contract/suite.ts";
import { Random } from "../../simulation/random.ts";
import { SimulatedDisk } from "../../simulation/simulated-disk.ts";
import { ManualClock } from "../../support/manual-clock.ts";
import { PATIENT } from "../../support/server.ts";

const SEGMENT_BYTES = 4096;
const SEEDS = 6;
const SETTINGS = parseSettings(BROKER_SETTINGS, {
  segmentSize: SEGMENT_BYTES,
  retention: "1h",
  cleanPause: 0,
  minFree: 0,
});

class Machine {
  constructor(seed, clock = new ManualClock()) {
    this.disk = new SimulatedDisk(seed);
    this.clock = clock;
  }

  async lead() {
    const copies = { shard: 0, copiedTo: Number.POSITIVE_INFINITY, attach() {}, noteCommitted() {} };
    return openBroker("/store", SETTINGS, {
      disk: this.disk,
      clock: this.clock,
      copies,
      queueFileBytes: 400,
    });
  }

  replica() {
    return Replica.open("/store", { disk: this.disk, clock: this.clock, thorough: true });
  }

  restart() {
    this.disk = this.disk.restart();
    // The stopped process's timers stay with the old clock.
    this.clock = new ManualClock(this.clock.now());
  }
}

function offerOf({ store: { log, lineage } }) {
  return { ...lineage, segmentBytes: SEGMENT_BYTES, start: log.start, end: log.end };
}

async function bytesAt({ store: { log, settings } }, offset, end = log.end) {
  const base = offset - (offset % SEGMENT_BYTES);
  const bytes = Buffer.alloc(Math.min(end, base + SEGMENT_BYTES) - offset);
  const path = segmentPath(log.files.directory, base);
  await withFile(settings.disk, path, "read", (file) => file.read(bytes, offset - base));
  return bytes;
}

async function copy(leader, replica, { end = leader.store.log.end, onFlushed = () => {} } = {}) {
  await replica.raiseFormat(leader.store.format.version);
  while (replica.end < end) {
    assert.equal(await replica.append(await bytesAt(leader, replica.end, end)), undefined);
    onFlushed();
  }
}

async function level(leader, machine) {
  await using replica = await machine.replica();
  await replica.follow(offerOf(leader));
  await copy(leader, replica);
  await keepUp(leader, replica);
}

async function keepUp({ store }, replica) {
  const { listing } = store.archiver;
  const leader = (name, position) =>
    readListed(store.settings.disk, store.paths.archive, () => listing, name, position);
  assert.ok(await replica.fetchArchive(listing, { leader, others: () => [] }));
  await replica.keepUp(store.checkpointer.dispatched, store.log.start);
  await replica.tidyArchive(listing);
}

const textsOf = ({ messages }) => messages.map((message) => message.text().trimEnd());

/** Levels a follower whose power is cut, or whose disk fails, again and again. */
async function levelThroughFaults(leader, machine, random, tally) {
  let promised = 0;
  for (let isDone = false; !isDone; ) {
    const { disk } = machine;
    const cut = Promise.withResolvers();
    let callsLeft = random.chance(0.8) ? random.below(150) : Number.POSITIVE_INFINITY;
    disk.onCall = (call) => {
      if (call === "look" || call === "read" || call === "open" || callsLeft-- !== 0) return undefined;
      if (call === "write" && random.chance(0.3)) return "ENOSPC";
      tally.cuts++;
      disk.cutPower();
      cut.resolve(false);
    };
    const life = async () => {
      await using replica = await machine.replica();
      if (promised > 0) assert.deepEqual([replica.loss, replica.end >= promised], [undefined, true]);
      await replica.follow(offerOf(leader));
      await copy(leader, replica, { onFlushed: () => (promised = replica.end) });
      await keepUp(leader, replica);
      return true;
    };
    isDone = await Promise.race([cut.promise, life()]).catch((error) => {
      if (!/ENOSPC|full|space/i.test(error.message) || error instanceof assert.AssertionError) throw error;
    });
    disk.onCall = () => undefined;
    machine.restart();
  }
}

test(
  "two copies take turns to lead, through power cuts, tails that are cut, trims, deletions and archiving",
  PATIENT,
  async () => {
    const tally = { cuts: 0, trims: 0, archiveFiles: 0 };
    for (let seed = 0; seed < SEEDS; seed++) {
      const random = new Random(seed);
      let [first, second] = [new Machine(random), new Machine(random)];
      const sent = { a: [], b: [] };
      const isKeptForEver = seed % 2 === 1;
      for (let turn = 0; turn < 8; turn++, [first, second] = [second, first]) {
        first.clock.set(Math.max(first.clock.now(), second.clock.now()));
        const leader = await first.lead();
        if (isKeptForEver && turn === 0) await leader.putTopic("a", { retention: "forever" });
        tally.archiveFiles += leader.store.archiver.listing.files.length;
        for (const { name, queues } of await leader.topics()) {
          const { minOffset, maxOffset } = queues[0];
          const kept = sent[name].slice(minOffset);
          const where = `seed ${seed}, turn ${turn}, topic ${name}`;
          if (isKeptForEver && name === "a") assert.equal(minOffset, 0, where);
          assert.equal(maxOffset, sent[name].length, where);
          assert.deepEqual(textsOf(await leader.read(name, { limit: 1000 })), kept, where);
          assert.deepEqual(textsOf(await leader.find(name, { key: "k", limit: 1000 })), kept, where);
        }
        const work = async (label, record) => {
          for (let count = random.below(12); count > 0; count--) {
            const [topic, text] = [random.pick(["a", "b"]), `${label} ${turn} ${count}`];
            await leader.send(topic, text.padEnd(random.below(900)), { keys: ["k"] });
            record(topic, text);
            if (random.chance(0.15)) await leader.store.checkpointer.checkpoint();
          }
        };
        for (let round = 0; round < 2; round++) {
          await work(`kept ${round}`, (topic, text) => sent[topic].push(text));
          if (random.chance(0.1)) await leader.deleteTopic("b").catch(() => {});
          if (random.chance(0.3)) {
            first.clock.skip(2 * 3_600_000);
            tally.trims += (await leader.clean()).deletedSegments;
          }
          await levelThroughFaults(leader, second, random, tally);
        }
        // What follows reaches no other copy, and the next leader has it cut.
        await work("tail", () => {});
        if (random.chance(0.5)) await leader.close();
        else first.disk.cutPower();
        first.restart();
      }
    }
    assert.ok(tally.cuts > 50 && tally.trims > 10 && tally.archiveFiles > 10, JSON.stringify(tally));
  },
);

test("a follower keeps its copy however often the leader has started meanwhile", PATIENT, async () => {
  const [a, b] = [new Machine(1), new Machine(2)];
  let leader = await a.lead();
  await level(leader, b);
  const { end } = leader.store.log;
  for (let starts = 0; starts < 66; starts++) {
    a.restart();
    leader = await a.lead();
  }
  await using replica = await b.replica();
  assert.equal(replica.sharedWith(offerOf(leader)), end);
});

test("a tail is cut where the next leader padded its segment, after that leader has restarted too", async () => {
  const [a, b] = [new Machine(1), new Machine(2)];
  const old = await a.lead();
  const { log } = old.store;
  await old.send("t", "first");
  const before = log.end;
  await old.send("t", "x");
  const smallest = log.end - before;
  // Room for one small message, and not for an epoch's first record.
  await old.send("t", "x".repeat(SEGMENT_BYTES - log.end - 2 * smallest - 16));
  await level(old, b);
  const shared = log.end;
  await old.send("t", "x");
  assert.ok(log.end < SEGMENT_BYTES);
  a.restart();

  await b.lead();
  b.restart();
  const again = await b.lead();
  await using replica = await a.replica();
  assert.equal(replica.sharedWith(offerOf(again)), shared);
});

test("a follower whose disk is full still deletes what the leader has trimmed", async () => {
  const [a, b] = [new Machine(1), new Machine(2)];
  const leader = await a.lead();
  for (let count = 0; count < 10; count++) await leader.send("t", "x".repeat(2000));
  await level(leader, b);
  a.clock.skip(2 * 3_600_000);
  await using replica = await b.replica();
  await copy(leader, replica);
  await leader.send("t", "new");
  leader.services.expiry.countAllExpired = () => copy(leader, replica);
  await leader.clean();
  await copy(leader, replica);
  b.disk.foreignBytes = b.disk.capacityBytes;
  await assert.rejects(keepUp(leader, replica));
  assert.ok(replica.start > 0);
  assert.equal(replica.start, leader.store.log.start);
});

test("a send in doubt is not stored twice when its copies return during the retry", async () => {
  const leader = await new Machine(1).lead();
  const { finder, log, settings } = leader.store;
  const send = () => leader.send("t", "once", { idempotencyKey: "k" });
  const noteCopies = (change) => Object.assign(settings.copies, change) && leader.store.noteReplication();
  await leader.putTopic("t", { queues: 1 });
  noteCopies({ copiedTo: log.end });
  settings.copies.noteCommitted = () => noteCopies({ refusal: tooFewCopies("A copy is away") });
  await refused(send(), "outcome_unknown");

  const comeBack = () =>
    noteCopies({ copiedTo: Number.POSITIVE_INFINITY, refusal: undefined, noteCommitted() {} });
  const byTerm = finder.byTerm.bind(finder);
  finder.byTerm = async function* (...args) {
    yield* byTerm(...args);
    comeBack();
  };
  await refused(send(), "too_few_copies");
  comeBack();
  assert.ok(isRepeat(await send()));
  assert.deepEqual(textsOf(await leader.read("t")), ["once"]);
});
