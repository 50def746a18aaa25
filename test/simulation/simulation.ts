/** Runs workloads through the real broker on a simulated disk, stopping it again and again in every way. */
import assert from "node:assert/strict";
import { Broker } from "../../src/broker/broker.ts";
import { BROKER_SETTINGS, type BrokerSettings, parseSettings } from "../../src/broker/settings.ts";
import { nextTurn } from "../../src/runtime/clock.ts";
import { BrokerError, hasCode, messageOf } from "../../src/runtime/errors.ts";
import type { TaskStatus } from "../../src/runtime/scheduler.ts";
import { ManualClock } from "../support/manual-clock.ts";
import { JobWorkload } from "./job-workload.ts";
import { MessageWorkload } from "./message-workload.ts";
import { Random } from "./random.ts";
import { type Call, type Errno, SimulatedDisk } from "./simulated-disk.ts";
import type { Life, Workload } from "./workload.ts";

type WorkloadKind = new (random: Random, settings: BrokerSettings) => Workload;

export const WORKLOADS = {
  all: [MessageWorkload, JobWorkload],
  messages: [MessageWorkload],
  jobs: [JobWorkload],
} satisfies Record<string, readonly WorkloadKind[]>;

const MOST_ACTS_IN_A_LIFE = 28;
const IDLE_TURNS = 30;
const HANG_MS = 60_000;
export const MODES = [
  { flush: "sync", writeMode: "mapped" },
  { flush: "sync", writeMode: "buffered" },
  { flush: "async", writeMode: "mapped" },
  { flush: "async", writeMode: "buffered" },
];
const ERRNOS: Partial<Record<Call, readonly Errno[]>> = {
  create: ["ENOSPC", "EIO", "EROFS"],
  write: ["ENOSPC", "EIO", "EROFS"],
  reserve: ["ENOSPC", "EIO", "EROFS"],
  sync: ["ENOSPC", "EIO", "EROFS"],
  resize: ["EIO", "EROFS"],
  syncDirectory: ["EIO"],
  rename: ["EIO", "EROFS"],
  remove: ["EIO", "EROFS"],
};

export class Tally {
  powerCuts = 0;
  cutsInRecovery = 0;
  kills = 0;
  cleanStops = 0;
  failedCalls = 0;
  checks = 0;
  messagesChecked = 0;
  messagesExpired = 0;
  audits = 0;
  jobsAudited = 0;
  deliveries = 0;
  timersFired = 0;
  commits = 0;
  deadLetters = 0;
  jobsExpired = 0;
  deliveredFromCopies = 0;
}

export interface SimulationOptions {
  readonly powerCuts: number;
  readonly tally?: Tally;
  readonly workloads?: readonly WorkloadKind[];
  readonly skipsFlush?: SimulatedDisk["skipsFlush"];
  readonly trace?: ((line: string) => void) | undefined;
}

/** Unwinds a life whose process has gone. */
class Stopped {}

/** One store, from its creation through `powerCuts` cuts. The seed decides everything, and the modes in turn. */
export async function simulate(seed: number, options: SimulationOptions): Promise<void> {
  try {
    await new Simulation(seed, options).run();
  } catch (cause) {
    throw new Error(`Seed ${seed} failed: ${messageOf(cause)}`, { cause });
  }
}

class Simulation {
  readonly #random: Random;
  readonly #options: SimulationOptions;
  readonly #tally: Tally;
  readonly #settings: BrokerSettings;
  readonly #queueFileBytes: number;
  readonly #workloads: Workload[];
  #disk: SimulatedDisk;
  #clock = new ManualClock();
  #broker: Broker | undefined;
  /** Taken at the stop, since what is left of a stopped process reads zeros. */
  #tasksAtStop: TaskStatus[] = [];
  #failureRate = 0;
  #hadFault = false;

  constructor(seed: number, options: SimulationOptions) {
    const random = new Random(seed);
    this.#random = random;
    this.#options = options;
    this.#tally = options.tally ?? new Tally();
    this.#settings = parseSettings(BROKER_SETTINGS, {
      ...MODES[seed % MODES.length],
      segmentSize: random.pick(["4KiB", "8KiB", "16KiB"]),
      maxPending: random.pick(["4KiB", "1MiB"]),
      retention: random.pick(["3s", "10s"]),
      transactionTimeout: "15s",
      deleteWhen: "any",
      cleanDelay: "500ms",
      cleanInterval: "1s",
      cleanPause: random.pick([0, 100]),
      warm: random.chance(0.1),
    });
    this.#queueFileBytes = random.pick([100, 400, 5000]);
    this.#workloads = (options.workloads ?? WORKLOADS.all).map((Kind) => new Kind(random, this.#settings));
    this.#disk = new SimulatedDisk(random, 2 ** 20);
    if (options.skipsFlush) this.#disk.skipsFlush = options.skipsFlush;
  }

  async run(): Promise<void> {
    for (let cuts = 0; cuts < this.#options.powerCuts; ) {
      await this.#live().catch((error: unknown) => {
        if (!(error instanceof Stopped)) throw error;
      });
      if (!this.#disk.stopped) this.#stop();
      if (this.#disk.stopped === "power") cuts++;
      await this.#restart();
    }
    await this.#check(await this.#until(this.#open()));
    this.#disk.kill();
  }

  async #restart(): Promise<void> {
    // Answers that were on their way still arrive.
    await nextTurn();
    assert.deepEqual(this.#disk.violations, []);
    for (const { name, lastError } of this.#hadFault ? [] : this.#tasksAtStop)
      assert.equal(lastError, undefined, `The task ${name} failed on a sound disk: ${lastError}`);
    this.#disk = this.#disk.restart();
    this.#clock = new ManualClock(this.#clock.now() + this.#random.below(1000));
    this.#broker = undefined;
    this.#hadFault = false;
  }

  /** From a start to a stop, which comes at a chosen disk call or else when the acts run out. */
  async #live(): Promise<void> {
    const [random, disk] = [this.#random, this.#disk];
    let callsLeft = random.chance(0.4) ? random.below(45) : Number.POSITIVE_INFINITY;
    disk.onCall = (call, path) => {
      // A stop before a call that changes nothing is the same as one after it.
      if (ERRNOS[call] && callsLeft-- <= 0) this.#stop();
      const code =
        ERRNOS[call] && !disk.stopped && random.chance(this.#failureRate) ? this.#fail(call) : undefined;
      if (ERRNOS[call] && !disk.stopped) this.#options.trace?.(`  ${call} ${path} ${code ?? ""}`);
      return code;
    };
    this.#failureRate = random.chance(0.1) ? 0.03 : 0;
    const broker = await this.#until(this.#open()).catch((error: unknown) => {
      if (!(this.#hadFault && error instanceof BrokerError) || hasCode(error, "store_damaged")) throw error;
    });
    if (!broker) return;
    this.#broker = broker;
    this.#failureRate = 0;
    if (this.#hadFault) return;
    await this.#check(broker);

    this.#failureRate = random.chance(0.2) ? 0.03 : 0;
    callsLeft = random.below(random.pick([10, 40, 150]));
    const life = this.#lifeOf(broker);
    for (let acts = 1 + random.below(MOST_ACTS_IN_A_LIFE); acts > 0; acts--) await this.#act(life);
    if (random.chance(0.2)) await this.#close(broker);
  }

  #open(): Promise<Broker> {
    const surroundings = { disk: this.#disk, clock: this.#clock, queueFileBytes: this.#queueFileBytes };
    return Broker.open("/data", this.#settings, surroundings);
  }

  #lifeOf(broker: Broker): Life {
    const disk = this.#disk;
    return {
      broker,
      clock: this.#clock,
      tally: this.#tally,
      isAlive: () => !disk.stopped,
      until: (work) => this.#until(work),
      excuse: (error) => {
        if (!(this.#hadFault && error instanceof BrokerError) || hasCode(error, "store_damaged")) throw error;
      },
    };
  }

  async #check(broker: Broker): Promise<void> {
    const life = this.#lifeOf(broker);
    for (const workload of this.#workloads) await this.#until(workload.check(life));
    this.#tally.checks++;
  }

  async #act(life: Life): Promise<void> {
    const [random, disk] = [this.#random, this.#disk];
    const roll = random.below(100);
    if (roll < 72) await random.pick(this.#workloads).act(life);
    else if (roll < 86) await this.#until(this.#clock.advance(random.pick([10, 200, 1000, 2500])));
    else if (roll < 90) life.broker.clean().catch(() => {});
    else if (roll < 95) life.broker.store.checkpointer.checkpoint().catch(() => {});
    else if (roll < 97) {
      this.#hadFault = true;
      disk.foreignBytes += Math.max(0, disk.freeBytes - random.below(3) * 4096);
    } else disk.foreignBytes = 0;
    for (let turns = random.pick([0, 0, 1, 2, 6]); turns > 0; turns--) await nextTurn();
    if (disk.stopped) throw new Stopped();
  }

  async #close(broker: Broker): Promise<void> {
    this.#options.trace?.("close");
    try {
      await this.#until(broker.close());
    } catch (error) {
      return this.#lifeOf(broker).excuse(error);
    }
    this.#tally.cleanStops++;
    for (const workload of this.#workloads) workload.noteClosed();
  }

  #fail(call: Call): Errno {
    this.#hadFault = true;
    this.#tally.failedCalls++;
    return this.#random.pick(ERRNOS[call] as readonly Errno[]);
  }

  #stop(): void {
    const cut = this.#random.chance(0.8);
    const flushedOffset = this.#broker?.store.log.files.flushedOffset ?? 0;
    this.#options.trace?.(`${cut ? "power cut" : "kill"}, flushed to ${flushedOffset}`);
    this.#tasksAtStop = this.#broker?.store.tasks ?? [];
    if (cut) this.#disk.cutPower();
    else this.#disk.kill();
    this.#tally[cut ? "powerCuts" : "kills"]++;
    if (cut && !this.#broker) this.#tally.cutsInRecovery++;
    for (const workload of this.#workloads)
      workload.noteStopped({ keptPageCache: !cut && !this.#hadFault, flushedOffset });
  }

  /** Waits for work, and moves the clock whenever nothing else can happen. */
  async #until<T>(work: Promise<T>): Promise<T> {
    const disk = this.#disk;
    let settled = false;
    const settle = (): void => {
      settled = true;
    };
    work.then(settle, settle);
    for (let idle = 0, steps = disk.steps, waitedMs = 0; !settled && !disk.stopped; steps = disk.steps) {
      await nextTurn();
      idle = steps === disk.steps ? idle + 1 : 0;
      if (idle < IDLE_TURNS) continue;
      await this.#clock.advance(100);
      waitedMs += 100;
      assert.ok(waitedMs < HANG_MS, "A call never ended");
    }
    if (disk.stopped) throw new Stopped();
    return work;
  }
}
