/** Receives keys in batches, as a FIFO queue of SQS does, from a group whose dead letters move to another topic. */
import assert from "node:assert/strict";
import { DEAD_LETTER } from "../../src/api/dead-letter.ts";
import type { Delivery, Message, Settlement } from "../../src/api/types.ts";
import { type Fact, ifAlive, newFact } from "./calls.ts";
import type { Random } from "./random.ts";
import { type Round, RoundWorkload } from "./rounds.ts";
import type { Scenario } from "./scenario.ts";
import type { Life } from "./workload.ts";

const GROUP = "g";
const JOBS_IN_A_ROUND = 24;
const LONGEST_LEASE_MS = 1500;
const KEPT = { retention: "forever", dedupWindow: "5200w", whenFull: "refuse" } as const;

interface Job {
  readonly body: string;
  readonly orderKey: string;
  readonly sent: Fact;
  readonly acknowledged: Fact;
  mayBeAcknowledged: boolean;
}

export interface MoveRound extends Round {
  readonly target: string;
  /** In the order of sending. */
  readonly jobs: Job[];
  held: Delivery[];
}

export class MoveWorkload extends RoundWorkload<MoveRound> {
  readonly #random: Random;

  constructor(random: Random, scenario: Scenario) {
    super("moves-", scenario, []);
    this.#random = random;
  }

  protected override leavesUnderWay(): boolean {
    return this.#random.chance(0.5);
  }

  protected async begin(life: Life, round: Round): Promise<MoveRound> {
    const { broker } = life;
    const target = `${round.topic}-dead`;
    const maxAttempts = 1 + this.#random.below(3);
    for (const topic of [round.topic, target]) await this.call(life, () => broker.putTopic(topic, KEPT));
    await this.call(life, () =>
      broker.putGroup(round.topic, GROUP, { maxAttempts, deadLetterTopic: target }),
    );
    return { ...round, target, jobs: [], held: [] };
  }

  protected async afterStart(life: Life, round: MoveRound): Promise<void> {
    await this.#checkMoved(life, round);
  }

  protected async step(life: Life, round: MoveRound): Promise<void> {
    const random = this.#random;
    const roll = random.below(100);
    if (round.jobs.length >= JOBS_IN_A_ROUND && roll < 30) await this.audit(life, round);
    else if (roll < 35) await this.send(life, round);
    else if (roll < 70 || round.held.length === 0)
      await this.receive(life, round, random.pick([1, 3, 10]), random.pick([0, 200, LONGEST_LEASE_MS]));
    else await this.#settle(life, round);
  }

  async send(life: Life, { topic, jobs }: MoveRound): Promise<void> {
    const random = this.#random;
    const sent = newFact();
    const added = Array.from({ length: 1 + random.below(4) }, (_, index) => ({
      body: `job ${jobs.length + index}`.padEnd(random.pick([0, 300])),
      orderKey: random.pick(["a", "b", "c"]),
    }));
    for (const job of added) jobs.push({ ...job, sent, acknowledged: newFact(), mayBeAcknowledged: false });
    await this.call(life, () => life.broker.sendBatch(topic, added), {
      answered: () => this.calls.confirm(life, sent),
    });
  }

  async receive(life: Life, round: MoveRound, max: number, lease: number): Promise<void> {
    const { jobs } = round;
    const options = { max, lease: lease || "none", keyBatch: this.#random.chance(0.85) };
    const { messages } = await this.call(life, () => life.broker.receive(round.topic, GROUP, options));
    const delivered = messages.map((message) => jobOf(round, message));
    round.held = [...round.held, ...messages].slice(-10);
    const dead = await this.#deadOf(life, round);
    for (const [index, job] of delivered.entries()) {
      assert.ok(!job.acknowledged.holds, `${job.body.trim()} came again after its acknowledgement`);
      for (const older of jobs.slice(0, jobs.indexOf(job))) {
        if (
          older.orderKey !== job.orderKey ||
          !older.sent.holds ||
          older.mayBeAcknowledged ||
          dead.has(older)
        )
          continue;
        assert.ok(
          delivered.slice(0, index).includes(older),
          `${job.body.trim()} passed ${older.body.trim()} of its key`,
        );
      }
    }
    if (new Set(delivered.map((job) => job.orderKey)).size < delivered.length) life.tally.keyBatches++;
  }

  /** Lets every job that is left run out of attempts. */
  async audit(life: Life, round: MoveRound): Promise<void> {
    const { broker, clock } = life;
    for (let tries = 0; ; tries++) {
      const { lag, dead } = await this.call(life, () => broker.group(round.topic, GROUP));
      if (lag + dead === 0) break;
      if (broker.store.sendRefusal) return;
      assert.ok(tries < 4 * round.jobs.length + 20, `Jobs never move: ${lag} wait and ${dead} are dead`);
      await this.receive(life, round, 10, 0);
      await ifAlive(life, clock.advance(LONGEST_LEASE_MS / 3));
    }
    const moved = await this.#checkMoved(life, round);
    for (const job of round.jobs)
      assert.ok(
        moved.has(job) || job.mayBeAcknowledged || !job.sent.holds,
        `Lost ${job.body.trim()} in its move`,
      );
    life.tally.moves += moved.size;
    this.endRound();
  }

  async #settle(life: Life, round: MoveRound): Promise<void> {
    const random = this.#random;
    const chosen = round.held.splice(random.below(round.held.length), 1 + random.below(3));
    const entries = chosen.map(({ receipt }) => ({ receipt }));
    const settlement = random.pick<Settlement>([
      { ack: entries },
      { ack: entries.map((entry) => ({ ...entry, unlessLapsed: true })) },
      { extend: entries.map((entry) => ({ ...entry, lease: random.pick(["none", "none", 200]) })) },
      { dead: entries },
    ]);
    const acknowledging = settlement.ack ? chosen : [];
    const doubted = acknowledging.filter((message) => !jobOf(round, message).mayBeAcknowledged);
    for (const message of doubted) jobOf(round, message).mayBeAcknowledged = true;
    await this.call(life, () => life.broker.settle(round.topic, GROUP, settlement), {
      answered: ({ failed }) => {
        const hasFailed = ({ receipt }: Delivery): boolean => failed.some((each) => each.receipt === receipt);
        for (const message of doubted) jobOf(round, message).mayBeAcknowledged = false;
        for (const message of acknowledging.filter((each) => !hasFailed(each))) {
          jobOf(round, message).mayBeAcknowledged = true;
          this.calls.confirm(life, jobOf(round, message).acknowledged);
        }
      },
    });
  }

  /** The group is asked first, since a dead letter leaves it only once it is in the target. */
  async #deadOf(life: Life, round: MoveRound): Promise<Set<Job>> {
    const { messages } = await this.call(life, () => life.broker.dead(round.topic, GROUP));
    return new Set([
      ...messages.map((message) => jobOf(round, message)),
      ...(await this.#checkMoved(life, round)),
    ]);
  }

  async #checkMoved(life: Life, round: MoveRound): Promise<Set<Job>> {
    const { messages } = await this.call(life, () => life.broker.read(round.target, { limit: 1000 }));
    const moved = new Set<Job>();
    for (const message of messages) {
      const job = jobOf(round, message);
      assert.ok(!moved.has(job), `${job.body.trim()} moved twice`);
      assert.ok(!job.acknowledged.holds, `${job.body.trim()} moved, and was also acknowledged`);
      assert.deepEqual(
        [message.orderKey, message.properties[DEAD_LETTER.topic]],
        [job.orderKey, round.topic],
      );
      moved.add(job);
    }
    return moved;
  }
}

function jobOf({ jobs }: MoveRound, message: Message): Job {
  const job = jobs.find(({ body }) => body === message.text());
  assert.ok(job, `Invented the job ${message.text()}`);
  return job;
}
