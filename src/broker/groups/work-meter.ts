/** Counts and times the work of groups, for the metrics. None of it is stored, and a replay counts nothing. */

import { PROPERTY } from "../../api/record/properties.ts";
import { Histogram } from "../../runtime/histogram.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import type { Group, TrackedMessage } from "./group.ts";

const BOUNDS_MS = [
  5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 15_000, 60_000, 300_000, 900_000, 3_600_000,
];

export const WORK_COUNTS = ["deliveries", "retries", "failures", "lapses", "timeouts", "deaths"] as const;
export type WorkCount = (typeof WORK_COUNTS)[number];

/** The work of one group, or of many. */
export class Work implements Record<WorkCount, number> {
  deliveries = 0;
  /** Deliveries after a message's first attempt. */
  retries = 0;
  /** Attempts that their receiver reported as failed. */
  failures = 0;
  /** Attempts whose lease ran out. */
  lapses = 0;
  /** Attempts that the broker ended at the group's `timeout`. */
  timeouts = 0;
  /** Messages that became dead letters. */
  deaths = 0;
  readonly waitTimes = new Histogram(BOUNDS_MS);
  readonly runTimes = new Histogram(BOUNDS_MS);

  add(other: Work): this {
    for (const name of WORK_COUNTS) this[name] += other[name];
    this.waitTimes.add(other.waitTimes);
    this.runTimes.add(other.runTimes);
    return this;
  }
}

/** Invariant: work is counted where its record is appended. So when a shard changes its leader, only one counts it. */
export class WorkMeter {
  /** It includes groups that have been deleted, so it never falls. */
  readonly total = new Work();
  readonly #byGroup = new WeakMap<Group, Work>();

  /** Undefined until the group has done something. */
  of(group: Group): Work | undefined {
    return this.#byGroup.get(group);
  }

  /** A RocketMQ consumer can fail before its group exists here. */
  count(group: Group | undefined, name: WorkCount, amount = 1): void {
    if (amount === 0) return;
    this.total[name] += amount;
    if (group) this.#workOf(group)[name] += amount;
  }

  /** For messages that are delivered for the first time. `nowMs` is by the wall clock. */
  noteWaits(group: Group, delivered: readonly { readonly record: StoredRecord }[], nowMs: number): void {
    const { waitTimes } = this.#workOf(group);
    for (const { record } of delivered) {
      const waitMs = nowMs - availableAt(record);
      waitTimes.observe(waitMs);
      this.total.waitTimes.observe(waitMs);
    }
  }

  /** For attempts that were acknowledged or failed. One that another process leased has no known start. */
  noteRuns(group: Group, ended: readonly TrackedMessage[], elapsedMs: number): void {
    const { runTimes } = this.#workOf(group);
    for (const { leasedAtMs } of ended) {
      if (leasedAtMs === undefined) continue;
      runTimes.observe(elapsedMs - leasedAtMs);
      this.total.runTimes.observe(elapsedMs - leasedAtMs);
    }
  }

  #workOf(group: Group): Work {
    let work = this.#byGroup.get(group);
    if (!work) {
      work = new Work();
      this.#byGroup.set(group, work);
    }
    return work;
  }
}

/** A delayed message is stored again when its timer fires, which is late if the broker was down, and early if it was promoted. */
function availableAt(record: StoredRecord): number {
  const dueAt = record.mayHave(PROPERTY.dueAt) ? record.properties.get(PROPERTY.dueAt) : undefined;
  return dueAt === undefined ? record.storedAt : Math.min(record.storedAt, Number(dueAt));
}
