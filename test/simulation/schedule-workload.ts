/** Puts and deletes schedules, and holds the messages that they fired against their due times. */
import assert from "node:assert/strict";
import type { Message, ScheduleInfo, Timing } from "../../src/api/types.ts";
import { ifAlive } from "./calls.ts";
import type { Random } from "./random.ts";
import { type Round, RoundWorkload } from "./rounds.ts";
import type { Scenario } from "./scenario.ts";
import type { Life, Stop } from "./workload.ts";

const NAMES = ["early", "late"];
const FIRINGS_IN_A_ROUND = 40;
const MISSED_AFTER_MS = 60_000;
/** For a due time from before the start. */
const MISSED_AFTER_SHARE = 1 / 10;
const TIMINGS: [Timing, periodMs: number][] = [
  [{ every: 900 }, 900],
  [{ every: "3100ms" }, 3100],
  [{ every: "11s" }, 11_000],
  [{ cron: "*/2 * * * * *" }, 2000],
  [{ cron: "*/5 * * * * *", zone: "Europe/Berlin" }, 5000],
];

/** A schedule, for as long as its timing stays the same. Its messages have its body. */
interface Series {
  readonly body: string;
  readonly timing: Timing;
  readonly periodMs: number;
  readonly priority: number;
  /** Unset if its put had no answer. */
  firstAt?: number;
  /** Set once it is known to have been replaced or deleted. */
  endedBy?: number;
}

interface ScheduleRound extends Round {
  readonly series: Series[];
  /** By name: the one that stands, and then one that is in doubt. Undefined stands for none. */
  readonly standing: Map<string, (Series | undefined)[]>;
}

/** A process that lived to be checked. It began to fire at some time from `startedAt` to `checkedAt`. */
interface Run {
  readonly startedAt: number;
  readonly checkedAt: number;
  stoppedAt: number;
}

export class ScheduleWorkload extends RoundWorkload<ScheduleRound> {
  readonly #random: Random;
  readonly #isSync: boolean;
  readonly #runs: Run[] = [];
  #clock: Life["clock"] | undefined;
  #serial = 0;

  constructor(random: Random, scenario: Scenario) {
    super("schedules-", scenario, []);
    this.#random = random;
    this.#isSync = scenario.settings.flush === "sync";
  }

  override check(life: Life): Promise<void> {
    const { trueNow } = life.clock;
    this.#clock = life.clock;
    this.#runs.push({ startedAt: trueNow - life.clock.elapsed(), checkedAt: trueNow, stoppedAt: Infinity });
    return super.check(life);
  }

  override noteStopped(stop: Stop): void {
    super.noteStopped(stop);
    if (this.#clock) (this.#runs.at(-1) as Run).stoppedAt = this.#clock.trueNow;
    this.#clock = undefined;
  }

  /** A message's store time must tell when it fired. */
  protected override isTrusted(life: Life, round: Round): boolean {
    return super.isTrusted(life, round) && life.clock.latestStamp <= life.clock.trueNow;
  }

  protected async begin(life: Life, round: Round): Promise<ScheduleRound> {
    await this.call(life, () => life.broker.putTopic(round.topic, { retention: "forever" }));
    return { ...round, series: [], standing: new Map(NAMES.map((name) => [name, [undefined]])) };
  }

  protected async afterStart(life: Life, round: ScheduleRound): Promise<void> {
    await this.#survey(life, round);
    // An application puts its schedules at each of its starts.
    if (this.round && this.#random.chance(0.3)) await this.#putAgain(life, round, this.#random.pick(NAMES));
  }

  protected async step(life: Life, round: ScheduleRound): Promise<void> {
    const name = this.#random.pick(NAMES);
    const [series, ...inDoubt] = round.standing.get(name) ?? [];
    const roll = this.#random.below(100);
    if (inDoubt.length > 0) await this.#survey(life, round);
    else if (!series || roll < 6) await this.#put(life, round, name, series);
    else if (roll < 10)
      await this.#replace(life, round, name, undefined, () => life.broker.deleteSchedule(round.topic, name));
    else if (roll < 30) await this.#putAgain(life, round, name);
    else if (roll < 32) life.clock.skip(MISSED_AFTER_MS + 11_000);
    else if (roll < 75) await this.#awaitFiring(life, round, name);
    else await this.#survey(life, round);
  }

  async #put(life: Life, round: ScheduleRound, name: string, before: Series | undefined): Promise<void> {
    const random = this.#random;
    const [given, periodMs] = random.pick(TIMINGS.filter(([, each]) => each !== before?.periodMs));
    const timing = { ...given, missed: random.pick(["once", "skip"] as const) };
    const body = `series ${this.#serial++}`.padEnd(random.pick([0, 600]));
    const series: Series = { body, timing, periodMs, priority: random.pick([0, 7]) };
    round.series.push(series);
    await this.#replace(life, round, name, series, async () => {
      const firstFrom = (atMs: number): number => atMs + periodMs - (timing.cron ? atMs % periodMs : 0);
      const earliest = firstFrom(life.clock.trueNow);
      const { nextAt } = await ifAlive(life, life.broker.putSchedule(round.topic, name, optionsOf(series)));
      assert.ok(
        nextAt && nextAt >= earliest && nextAt <= firstFrom(life.clock.trueNow),
        `A wrong first due time: ${nextAt}`,
      );
      series.firstAt = nextAt;
    });
  }

  /** Neither the same put nor one with another message may move its due times. */
  async #putAgain(life: Life, { topic, standing }: ScheduleRound, name: string): Promise<void> {
    const [series] = standing.get(name) ?? [];
    const tag = this.#random.pick([undefined, undefined, "red"]);
    if (series)
      await this.call(life, () => life.broker.putSchedule(topic, name, { ...optionsOf(series), tag }));
  }

  async #replace(
    life: Life,
    { standing }: ScheduleRound,
    name: string,
    next: Series | undefined,
    make: () => Promise<void>,
  ): Promise<void> {
    const [before] = standing.get(name) ?? [];
    standing.set(name, [before, next]);
    const durably = (): Promise<void> =>
      make().then(() => (this.#isSync ? undefined : ifAlive(life, life.broker.store.flush())));
    await this.call(life, durably, {
      answered: (_, { to }) => {
        standing.set(name, [next]);
        if (before) before.endedBy = to;
      },
    });
  }

  async #awaitFiring(life: Life, { topic }: ScheduleRound, name: string): Promise<void> {
    const { broker, clock } = life;
    const nextAt = async (): Promise<number> =>
      (await this.call(life, () => broker.schedule(topic, name))).nextAt as number;
    const dueAt = await nextAt();
    if (dueAt > clock.trueNow + 3100) return;
    await ifAlive(life, clock.advance(Math.max(0, dueAt - clock.trueNow)));
    for (let waits = 0; (await nextAt()) === dueAt && !broker.store.sendRefusal; waits++) {
      assert.ok(waits < 100, `A schedule does not fire at ${dueAt}`);
      await ifAlive(life, clock.advance(50));
    }
  }

  async #survey(life: Life, round: ScheduleRound): Promise<void> {
    const { broker, clock } = life;
    const list = async (): Promise<ScheduleInfo[]> =>
      (await this.call(life, () => broker.schedules())).filter(({ topic }) => topic === round.topic);
    const before = await list();
    const { messages } = await this.call(life, () => broker.read(round.topic, { limit: 1000 }));
    const after = await list();
    if ([...round.standing.values()].some(({ length }) => length > 1))
      await this.call(life, () => broker.store.flush());
    for (const [name, candidates] of round.standing) {
      const { body } = after.find((info) => info.name === name) ?? {};
      const found = candidates.filter((series) => series?.body === body);
      assert.ok(found.length > 0, `Lost a put or a deletion of a schedule: ${name} has ${body}`);
      for (const series of candidates) if (series && series !== found[0]) series.endedBy = clock.trueNow;
      round.standing.set(name, found.slice(0, 1));
    }
    for (const series of round.series) {
      const [first, second] = [before, after].map(
        (infos) => infos.find(({ body }) => body === series.body)?.nextAt,
      );
      const fired = messages.filter((message) => message.text() === series.body);
      // If it fired during the read, its next due time says nothing of what was read.
      const missed = this.#checkFirings(series, fired, (first === second && first) || undefined);
      if (messages.length >= FIRINGS_IN_A_ROUND) life.tally.missedFirings += missed;
    }
    if (messages.length < FIRINGS_IN_A_ROUND) return;
    life.tally.firings += messages.length;
    this.endRound();
  }

  /** Gives how often it missed its times. */
  #checkFirings(series: Series, fired: readonly Message[], nextAt: number | undefined): number {
    const { periodMs, timing, endedBy = Infinity } = series;
    const about = `${JSON.stringify({ ...series, body: series.body.trim() })} in ${JSON.stringify(this.#runs.slice(-3))}`;
    let expected = series.firstAt === undefined ? undefined : [series.firstAt];
    let missed = 0;
    const checkDue = (dueAt: number): void => {
      const [least = dueAt] = expected ?? [];
      if (!expected || expected.includes(dueAt)) return;
      assert.ok(dueAt > least, `A schedule fires twice for a due time: ${dueAt} of ${about}`);
      assert.ok((dueAt - least) % periodMs === 0, `A schedule has left its due times: ${dueAt} of ${about}`);
      // What it skipped, it skipped before the due time that followed.
      const maySkip = timing.missed === "skip" && this.#verdictsOn(series, least, dueAt - 1).includes(true);
      assert.ok(maySkip, `A schedule lost the firing of ${least}, and went on at ${dueAt}: ${about}`);
      missed++;
    };
    for (const { dueAt = 0, storedAt, priority = 0 } of fired) {
      checkDue(dueAt);
      assert.ok(
        storedAt >= dueAt && storedAt <= endedBy,
        `A schedule fired early, or after its end: ${storedAt} of ${about}`,
      );
      assert.equal(priority, series.priority, `A schedule's message changed: ${about}`);
      const verdicts = this.#verdictsOn(series, dueAt, storedAt).filter(
        (isMissed) => !isMissed || timing.missed === "once",
      );
      assert.ok(
        verdicts.length > 0,
        `A schedule fired at ${storedAt} for the missed time ${dueAt}: ${about}`,
      );
      expected = verdicts.map(
        (isMissed) => (isMissed ? storedAt - ((storedAt - dueAt) % periodMs) : dueAt) + periodMs,
      );
      if (!verdicts.includes(false)) missed++;
    }
    if (nextAt !== undefined) checkDue(nextAt);
    return missed;
  }

  /** Whether a due time that is dealt with at `atMs` has been missed. Both, if it is not known when that process began. */
  #verdictsOn({ periodMs }: Series, dueAt: number, atMs: number): boolean[] {
    const lateMs = atMs - dueAt;
    if (lateMs > MISSED_AFTER_MS) return [true];
    if (lateMs <= periodMs * MISSED_AFTER_SHARE) return [false];
    const run = this.#runs.findLast(({ startedAt }) => startedAt <= atMs) as Run;
    if (atMs > run.stoppedAt) return dueAt <= run.stoppedAt ? [true] : [false, true];
    return dueAt < run.startedAt ? [true] : dueAt >= run.checkedAt ? [false] : [false, true];
  }
}

function optionsOf({ timing, body, priority }: Series): Timing & Pick<Series, "body" | "priority"> {
  return { ...timing, body, priority };
}
