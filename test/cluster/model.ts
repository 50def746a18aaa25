/** A cluster as its controller sees it, with brokers that copy and hand over as told. A step is one second. */
import assert from "node:assert/strict";
import { decide, hasMovedTo } from "../../src/cluster/decisions.ts";
import { planMoves } from "../../src/cluster/moves.ts";
import { Observations } from "../../src/cluster/observations.ts";

export const range = (count, from = 0) => Array.from({ length: count }, (_, index) => from + index);

export const SETTLE_S = 32;
export const REPLACE_AFTER_S = 600;
const COPY_S = 3;

export class Model {
  brokers = new Map();
  known = new Map();
  shards = new Map();
  reassignments = new Map();
  wantsPreferred = false;
  replaceAfterS = REPLACE_AFTER_S;
  nowS = 0;
  /** Brokers that run, and whose copies never come in sync. */
  broken = new Set();
  /** Each copy that was begun from nothing, as `{ shard, broker }`. */
  copied = [];
  leaderChanges = 0;
  /** The most copies that one broker has received or sent at a time. */
  busiest = 0;
  #observations = new Observations(SETTLE_S * 1000);
  /** By `shard broker`: when that copy is whole. */
  #wholeAtS = new Map();
  #sound;

  /** `zoneOf` gives each broker's zone. Ids start at 1. */
  constructor(brokers, shards, zoneOf = (_) => undefined) {
    this.config = { shards, replicas: 3, minInSync: 2 };
    this.zoneOf = zoneOf;
    this.#sound = { includes: () => true };
    for (const id of range(brokers, 1)) this.start(id);
    this.run(SETTLE_S + COPY_S + 2);
    this.startCounting();
  }

  start(id) {
    this.brokers.set(id, { sound: this.#sound, stopping: false, format: 3 });
    if (!this.known.has(id)) this.known.set(id, { zone: this.zoneOf(id) });
  }

  stop(id) {
    this.brokers.delete(id);
  }

  startCounting() {
    Object.assign(this, { copied: [], leaderChanges: 0, busiest: 0 });
  }

  /** Time in which nothing happens passes in longer steps. */
  run(seconds) {
    for (const endS = this.nowS + seconds; this.nowS < endS; ) {
      const isQuiet = ![this.control(), this.#work()].includes(true);
      this.nowS += isQuiet ? Math.min(endS - this.nowS, SETTLE_S / 2) : 1;
    }
  }

  /** One round. It checks what no decision may ever do, and says whether anything changed. */
  control() {
    this.#observations.note(this, this.nowS * 1000);
    const standing = this.#observations.standingAt(this.nowS * 1000, this.replaceAfterS * 1000);
    const [changes, moves] = [decide(this, standing.isFirstSteady), planMoves(this, standing)];
    for (const [id, next] of changes) this.#apply(id, next);
    for (const [id, { replicas }] of this.reassignments)
      if (!changes.has(id) && hasMovedTo(this.shards.get(id), replicas)) this.reassignments.delete(id);
    for (const [id, move] of moves) this.reassignments.set(id, move);
    this.wantsPreferred = false;
    return changes.size + moves.size > 0;
  }

  /** The fewest and the most that one of these brokers has. */
  spread(brokersOf, among = [...this.brokers.keys()]) {
    const all = [...this.shards.values()].flatMap(brokersOf);
    const counts = among.map((id) => all.filter((broker) => broker === id).length);
    return [Math.min(...counts), Math.max(...counts)];
  }

  get isWhole() {
    return [...this.shards.values()].every(
      ({ replicas, inSync, leader }) =>
        replicas.length === 3 &&
        leader === replicas[0] &&
        replicas.every((each) => inSync.includes(each) && this.brokers.has(each)),
    );
  }

  #apply(id, next) {
    const was = this.shards.get(id);
    this.shards.set(id, next);
    if (!was?.inSync.length) return;
    const { leader, epoch, inSync, replicas } = next;
    assert.ok(inSync.length >= 2, "it keeps its minimum");
    assert.ok(inSync.every((each) => was.inSync.includes(each) && replicas.includes(each)));
    const running = inSync.filter((each) => this.brokers.has(each));
    assert.ok(
      leader === null ? running.length === 0 : running.includes(leader),
      "only a running copy in sync leads",
    );
    assert.equal(epoch, was.epoch + Number(leader !== was.leader));
    const dropped = was.replicas.filter((each) => !replicas.includes(each));
    assert.ok(
      dropped.length === 0 || running.length === replicas.length,
      "a copy goes only once the rest are whole",
    );
    for (const broker of dropped) this.#wholeAtS.delete(`${id} ${broker}`);
    this.leaderChanges += Number(leader !== was.leader);
  }

  /** What the leaders do. False if they have nothing to. */
  #work() {
    const atOnce = new Map();
    let hasWork = false;
    for (const [id, shard] of this.shards) {
      const { leader, successor, replicas, inSync, epoch } = shard;
      if (!this.brokers.has(leader)) continue;
      const behind = replicas.filter((broker) => this.brokers.has(broker) && !inSync.includes(broker));
      hasWork ||= behind.length > 0 || successor !== undefined;
      const joined = behind.filter((broker) => {
        const key = `${id} ${broker}`;
        if (!this.#wholeAtS.has(key)) {
          this.#wholeAtS.set(key, this.nowS + (inSync.length > 0 ? COPY_S : 0));
          this.copied.push({ shard: id, broker });
        }
        const isWhole = this.#wholeAtS.get(key) <= this.nowS && !this.broken.has(broker);
        for (const end of isWhole ? [] : [`to ${broker}`, `from ${leader}`])
          atOnce.set(end, (atOnce.get(end) ?? 0) + 1);
        return isWhole;
      });
      const handed = successor !== undefined && { leader: successor, epoch: epoch + 1, successor: undefined };
      if (handed) this.leaderChanges++;
      if (handed || joined.length > 0)
        this.shards.set(id, { ...shard, inSync: [...inSync, ...joined], ...handed });
    }
    this.busiest = Math.max(this.busiest, ...atOnce.values());
    return hasWork || this.reassignments.size > 0;
  }
}
