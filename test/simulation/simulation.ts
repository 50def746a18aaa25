/** Runs workloads through the real broker on a simulated disk, stopping it again and again in every way. */

import assert from "node:assert/strict";
import zlib from "node:zlib";
import type { Broker } from "../../src/broker/broker.ts";
import { nextTurn, sleep } from "../../src/runtime/clock.ts";
import { BrokerError, hasCode, messageOf } from "../../src/runtime/errors.ts";
import type { TaskStatus } from "../../src/runtime/scheduler.ts";
import { openBroker } from "../../src/server/open-broker.ts";
import type { Store } from "../../src/store/store.ts";
import { originOf } from "./archive-files.ts";
import { damageDerivedFile } from "./damage.ts";
import { JobWorkload } from "./job-workload.ts";
import { LimitWorkload } from "./limit-workload.ts";
import { MessageWorkload } from "./message-workload.ts";
import { MoveWorkload } from "./move-workload.ts";
import { PolicyWorkload } from "./policy-workload.ts";
import { Random } from "./random.ts";
import { RetentionModel } from "./retention-model.ts";
import { type Choices, type Hazard, MODES, type Scenario, scenarioOf } from "./scenario.ts";
import { ScheduleWorkload } from "./schedule-workload.ts";
import { DAY_MS, FOLLOW_AFTER_MS, SimulatedClock } from "./simulated-clock.ts";
import { type Call, type Errno, SimulatedDisk } from "./simulated-disk.ts";
import type { Life, Workload } from "./workload.ts";

type WorkloadKind = new (random: Random, scenario: Scenario) => Workload;

export const WORKLOADS = {
  all: [MessageWorkload, JobWorkload, PolicyWorkload, LimitWorkload, ScheduleWorkload, MoveWorkload],
  plain: [MessageWorkload, JobWorkload],
  policies: [PolicyWorkload],
  messages: [MessageWorkload],
  jobs: [JobWorkload],
  limits: [LimitWorkload],
  schedules: [ScheduleWorkload],
  moves: [MoveWorkload],
} satisfies Record<string, readonly WorkloadKind[]>;

/** Unless told otherwise, seeds take these in turn. A policy raises the format at once, so some stores have none. */
const MIXES = (["all", "plain", "policies", "limits", "schedules", "moves"] as const).map(
  (name) => WORKLOADS[name],
);

const MOST_ACTS_IN_A_LIFE = 28;
const IDLE_TURNS = 30;
const HANG_MS = 60_000;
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
  stalls = 0;
  clockSteps = 0;
  damagedFiles = 0;
  segmentsDropped = 0;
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
  deliveredFromHeld = 0;
  extensions = 0;
  releases = 0;
  seeks = 0;
  keysRefused = 0;
  keysFreed = 0;
  retirements = 0;
  rewrites = 0;
  merges = 0;
  purges = 0;
  erasures = 0;
  scrubbed = 0;
  archiveReads = 0;
  policyMessagesChecked = 0;
  limitedDeliveries = 0;
  receivesHeldBack = 0;
  jobStates = 0;
  jobLists = 0;
  results = 0;
  resultsOfArchived = 0;
  waiters = 0;
  putOff = 0;
  promotions = 0;
  removals = 0;
  races = 0;
  actsWhileFull = 0;
  rounds = 0;
  firings = 0;
  missedFirings = 0;
  keyBatches = 0;
  moves = 0;
}

export interface SimulationOptions extends Choices {
  readonly powerCuts: number;
  readonly tally?: Tally;
  readonly workloads?: readonly WorkloadKind[] | undefined;
  readonly skipsFlush?: SimulatedDisk["skipsFlush"];
  readonly trace?: ((line: string) => void) | undefined;
}

/** Unwinds a life whose process has gone. */
class Stopped {}

function passStop(error: unknown): void {
  if (!(error instanceof Stopped)) throw error;
}

/** One store, from its creation through `powerCuts` cuts. The seed decides everything, and the modes in turn. */
export function simulate(seed: number, options: SimulationOptions): Promise<void> {
  return withSimulation(seed, options, (simulation) => simulation.run());
}

/** Its parts are given the first workload. */
export interface Script<Kind extends Workload> {
  prepare(workload: Kind, life: Life): Promise<void>;
  /** The power is cut in this. */
  run(workload: Kind, life: Life): Promise<void>;
  /** After the next start and its check. */
  resume(workload: Kind, life: Life): Promise<void>;
}

/** Plays a script once for each call with which it changes the disk, and cuts the power there. Gives their number. */
export async function cutAtEveryStep<Kind extends Workload>(
  seed: number,
  options: Omit<SimulationOptions, "powerCuts">,
  script: Script<Kind>,
): Promise<number> {
  for (let step = 0; ; step++) {
    const play = (simulation: Simulation): Promise<boolean> =>
      simulation.cutAt(step, script).catch((cause: unknown) => {
        throw new Error(`at step ${step}: ${messageOf(cause)}`, { cause });
      });
    if (await withSimulation(seed, { ...options, powerCuts: 1 }, play)) return step;
  }
}

async function withSimulation<T>(
  seed: number,
  options: SimulationOptions,
  use: (simulation: Simulation) => Promise<T>,
): Promise<T> {
  // The store draws its ids by chance, and where they fall in the index decides what damage hits.
  const [ids, { getRandomValues }, { zstdCompress }] = [new Random(seed), crypto, zlib];
  crypto.getRandomValues = ((bytes: Uint8Array) => bytes.map(() => ids.below(256))) as typeof getRandomValues;
  // Another thread would answer after any number of turns. Deno's module is frozen, but the soak runs on Bun.
  const compress = (plain: Buffer, given: zlib.ZstdOptions, done: zlib.CompressCallback): void =>
    void setImmediate(done, null, zlib.zstdCompressSync(plain, given));
  Reflect.set(zlib, "zstdCompress", compress);
  try {
    using simulation = new Simulation(seed, options);
    return await use(simulation);
  } catch (cause) {
    throw new Error(`Seed ${seed} failed: ${messageOf(cause)}`, { cause });
  } finally {
    crypto.getRandomValues = getRandomValues;
    Reflect.set(zlib, "zstdCompress", zstdCompress);
  }
}

class Simulation {
  readonly #random: Random;
  readonly #options: SimulationOptions;
  readonly #tally: Tally;
  readonly #scenario: Scenario;
  readonly #retention: RetentionModel;
  readonly #workloads: Workload[];
  #disk: SimulatedDisk;
  #clock = new SimulatedClock();
  #broker: Broker | undefined;
  /** Taken at the stop, since what is left of a stopped process reads zeros. */
  #tasksAtStop: TaskStatus[] = [];
  #failureRate = 0;
  #hadFault = false;
  #startsSlowly = false;

  constructor(seed: number, options: SimulationOptions) {
    const random = new Random(seed);
    this.#random = random;
    this.#options = options;
    this.#tally = options.tally ?? new Tally();
    this.#scenario = scenarioOf(seed, random, options);
    this.#retention = new RetentionModel(this.#scenario.settings, this.#clock);
    this.#workloads = (
      options.workloads ?? (MIXES[Math.floor(seed / MODES.length) % MIXES.length] as readonly WorkloadKind[])
    ).map((Kind) => new Kind(random, this.#scenario));
    this.#disk = new SimulatedDisk(random, 2 ** 20);
    if (options.skipsFlush) this.#disk.skipsFlush = options.skipsFlush;
  }

  /** Nothing of a store that failed may run on into the next seed. */
  [Symbol.dispose](): void {
    this.#disk.kill();
  }

  async run(): Promise<void> {
    for (let cuts = 0; cuts < this.#options.powerCuts; ) {
      await this.#live().catch(passStop);
      if (!this.#disk.stopped) this.#stop();
      if (this.#disk.stopped === "power") cuts++;
      await this.#restart();
    }
    this.#disk.onCall = (call, path) => void this.#watch(call, path);
    await this.#check(await this.#until(this.#open()));
    this.#disk.kill();
    this.#checkViolations();
  }

  /** Whether the script ended before that step. The power is then cut at its end. */
  async cutAt<Kind extends Workload>(step: number, script: Script<Kind>): Promise<boolean> {
    const workload = this.#workloads[0] as Kind;
    this.#broker = await this.#until(this.#open());
    const life = this.#lifeOf(this.#broker);
    await this.#until(script.prepare(workload, life));
    let callsLeft = step;
    this.#disk.onCall = (call, path) => {
      if (!ERRNOS[call]) return;
      if (callsLeft-- === 0) this.#stop(true);
      else this.#watch(call, path);
    };
    await this.#until(script.run(workload, life)).catch(passStop);
    const hasEnded = !this.#disk.stopped;
    if (hasEnded) this.#stop(true);
    await this.#restart();
    const broker = await this.#until(this.#open());
    await this.#check(broker);
    await this.#until(script.resume(workload, this.#lifeOf(broker)));
    this.#checkViolations();
    return hasEnded;
  }

  #checkViolations(): void {
    const [violation] = this.#disk.violations;
    if (violation) assert.fail(violation);
  }

  #meets(hazard: Hazard, probability: number): boolean {
    return this.#scenario.hazards.has(hazard) && this.#random.chance(probability);
  }

  async #restart(): Promise<void> {
    // Answers that were on their way still arrive.
    await nextTurn();
    this.#checkViolations();
    for (const { name, lastError } of this.#hadFault ? [] : this.#tasksAtStop)
      assert.equal(lastError, undefined, `The task ${name} failed on a sound disk: ${lastError}`);
    this.#disk = this.#disk.restart();
    this.#startsSlowly = this.#meets("stalls", 0.3);
    // A start has most to get wrong when segments have expired meanwhile.
    const wasLongDown = this.#random.chance(this.#startsSlowly ? 0.5 : 0.02);
    this.#clock = this.#clock.restart(1 + this.#random.below(wasLongDown ? 10_000 : 1000));
    while (this.#meets("damage", 0.25)) this.#damage();
    this.#broker = undefined;
    this.#hadFault = false;
  }

  /** From a start to a stop, which comes at a chosen disk call or else when the acts run out. */
  async #live(): Promise<void> {
    const [random, disk] = [this.#random, this.#disk];
    let callsLeft = random.chance(0.4) ? random.below(45) : Number.POSITIVE_INFINITY;
    disk.onCall = (call, path) => {
      // A stop before a call that changes nothing is the same as one after it.
      if (!ERRNOS[call]) return undefined;
      this.#watch(call, path);
      if (callsLeft-- <= 0) return void this.#stop();
      const code = random.chance(this.#failureRate) ? this.#fail(call) : undefined;
      this.#options.trace?.(`  ${call} ${path} ${code ?? ""}`);
      return code;
    };
    if (this.#startsSlowly)
      disk.stall = () => (!this.#broker && random.chance(0.03) ? this.#stall() : undefined);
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
    // Filling a store takes many calls, and so does retiring its whole log.
    const isLong = this.#meets("maxSize", 0.3) || (broker.store.format.hasArchive && random.chance(0.4));
    callsLeft = random.below(isLong ? 1500 : random.pick([10, 40, 150]));
    const life = this.#lifeOf(broker);
    for (let acts = 1 + random.below(MOST_ACTS_IN_A_LIFE); acts > 0; acts--) await this.#act(life);
    if (random.chance(0.2)) await this.#close(broker);
  }

  async #open(): Promise<Broker> {
    const { settings, queueFileBytes } = this.#scenario;
    const keepUnconsumed = this.#chooseKeepUnconsumed();
    this.#options.trace?.(`start at ${this.#clock.trueNow}, keepUnconsumed ${keepUnconsumed}`);
    this.#retention.noteStarting(this.#clock, keepUnconsumed);
    const broker = await openBroker(
      "/data",
      keepUnconsumed === undefined ? settings : { ...settings, keepUnconsumed },
      { disk: this.#disk, clock: this.#clock, queueFileBytes },
    );
    this.#retention.noteStarted(broker.store as Store, keepUnconsumed);
    return broker;
  }

  /** Once it is on it is mostly left out, and the store must remember it. */
  #chooseKeepUnconsumed(): boolean | undefined {
    if (!this.#meets("keepUnconsumed", this.#retention.mayKeepUnconsumed ? 0.3 : 0.7)) return undefined;
    return this.#random.chance(0.85);
  }

  #lifeOf(broker: Broker): Life {
    const [disk, clock] = [this.#disk, this.#clock];
    return {
      broker,
      clock,
      disk,
      retention: this.#retention,
      tally: this.#tally,
      isAlive: () => !disk.stopped,
      until: (work) => this.#until(work),
      pass: (ms) => {
        clock.skip(ms);
        return this.#until(clock.advance(0));
      },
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
    // The store may have chosen a segment to drop, and not yet have touched the disk.
    this.#retention.noteUsage(disk, this.#hadFault);
    if (this.#meets("liveDamage", 0.1)) this.#damage();
    if (this.#meets("steps", 0.08) && this.#clock.isSettled) await this.#stepClock(life);
    else if (roll < 72) await random.pick(this.#workloads).act(life);
    else if (roll < 86) await this.#until(this.#clock.advance(random.pick([10, 200, 1000, 2500])));
    else if (roll < 90) life.broker.clean().catch(() => {});
    else if (roll < 95) life.broker.store.checkpoint().catch(() => {});
    else if (roll < 97) {
      this.#hadFault = true;
      disk.foreignBytes += Math.max(0, disk.freeBytes - random.below(3) * 4096);
    } else disk.foreignBytes = 0;
    for (let turns = random.pick([0, 0, 1, 2, 6]); turns > 0; turns--) await nextTurn();
    if (disk.stopped) throw new Stopped();
  }

  /** Work goes on while the step lasts, while the store gets over it, and after that. */
  async #stepClock(life: Life): Promise<void> {
    const random = this.#random;
    const sizeMs = random.pick([3000, 60_000, 2 * DAY_MS, 365 * DAY_MS]);
    const errorMs = random.pick([sizeMs, sizeMs, -sizeMs]);
    const forMs = random.pick([0, 2000, 2000, 2 * FOLLOW_AFTER_MS]);
    const kind = forMs > 0 ? "step" : random.pick(["suspend", "pause"] as const);
    this.#options.trace?.(forMs > 0 ? `clock off by ${errorMs} for ${forMs} ms` : `${kind} of ${sizeMs} ms`);
    this.#tally.clockSteps++;
    if (kind === "step") life.clock.step(errorMs, forMs);
    else if (kind === "suspend") life.clock.suspend(sizeMs);
    // A step back by just as much as a pause would pass for its correction, so their sizes differ.
    else life.clock.pause(sizeMs + 4000);
    for (let rounds = 0; rounds === 0 || (rounds < 4 && !life.clock.isSettled); rounds++) {
      for (let acts = random.below(4); acts > 0; acts--) await random.pick(this.#workloads).act(life);
      await life.pass(forMs === 2000 ? 1100 : FOLLOW_AFTER_MS + 500);
    }
  }

  #stall(): Promise<void> {
    const forMs = this.#random.pick([10, 600, 600, 2500]);
    this.#options.trace?.(`stall of ${forMs} ms`);
    this.#tally.stalls++;
    return sleep(this.#clock, forMs);
  }

  #damage(): void {
    const done = damageDerivedFile(this.#disk, this.#random);
    if (done === undefined) return;
    this.#options.trace?.(done);
    this.#tally.damagedFiles++;
  }

  #watch(call: Call, path: string): void {
    this.#retention.noteUsage(this.#disk, this.#hadFault);
    const origin = call === "rename" && originOf(this.#disk, path);
    if (origin) this.#tally[origin]++;
    if (call !== "remove") return;
    const verdict = this.#retention.judgeRemoval(this.#disk, path, this.#hadFault);
    if (typeof verdict === "string") this.#disk.violations.push(verdict);
    else if (verdict) this.#tally.segmentsDropped++;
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

  #stop(cut: boolean = this.#random.chance(0.8)): void {
    const store = this.#broker?.store as Store | undefined;
    const flushedOffset = store?.files.flushedOffset ?? 0;
    this.#options.trace?.(`${cut ? "power cut" : "kill"}, flushed to ${flushedOffset}`);
    this.#tasksAtStop = store?.tasks ?? [];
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
      const waitMs = this.#clock.untilNextTimerMs ?? HANG_MS;
      await this.#clock.advance(waitMs);
      waitedMs += Math.max(1, waitMs);
      idle = 0;
      assert.ok(waitedMs < HANG_MS, "A call never ended");
    }
    if (disk.stopped) throw new Stopped();
    return work;
  }
}
