import { checkText, invalid } from "../../api/arguments.ts";
import { LIMITS } from "../../api/limits.ts";
import type { WorkerInfo } from "../../api/types.ts";
import type { Clock } from "../../runtime/clock.ts";
import type { Group } from "./group.ts";

const LATELY_MS = 60_000;
/** For each group. Past it, the one that came first is forgotten. */
const MOST_WORKERS = 10_000;

interface Sighting {
  lastSeenAt: number;
  /** How many of its receives are waiting for work. */
  waiting: number;
}

export function checkWorkerName(name: string): string {
  if (checkText("worker", name).length <= LIMITS.workerNameLength) return name;
  throw invalid("The worker's name is too long", `use at most ${LIMITS.workerNameLength} characters`);
}

/** The named workers of each group. It is not stored, since a worker that is alive soon calls again. */
export class Roster {
  readonly #clock: Clock;
  readonly #byGroup = new WeakMap<Group, Map<string, Sighting>>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  note(group: Group, name: string | undefined): Sighting | undefined {
    if (name === undefined) return undefined;
    const workers = this.#byGroup.get(group) ?? new Map<string, Sighting>();
    let sighting = workers.get(name);
    if (!sighting) {
      sighting = { lastSeenAt: 0, waiting: 0 };
      this.#byGroup.set(group, workers.set(name, sighting));
      if (workers.size > MOST_WORKERS) workers.delete(workers.keys().next().value as string);
    }
    sighting.lastSeenAt = this.#clock.now();
    return sighting;
  }

  whileWaiting(group: Group, name: string | undefined, wait: Promise<void>): Promise<void> {
    const sighting = this.note(group, name);
    if (!sighting) return wait;
    sighting.waiting++;
    return wait.then(() => {
      sighting.waiting--;
      sighting.lastSeenAt = this.#clock.now();
    });
  }

  /** One that holds a lease from before `startedAt`, and has not called since, counts as seen then. */
  list(group: Group, startedAt: number): WorkerInfo[] {
    const nowMs = this.#clock.now();
    const workers = this.#byGroup.get(group) ?? new Map<string, Sighting>();
    const leased = new Map<string, number>();
    for (const { worker, leased: isLeased } of group.pending.values())
      if (isLeased && worker !== undefined) leased.set(worker, (leased.get(worker) ?? 0) + 1);
    for (const [name, { lastSeenAt, waiting }] of workers)
      if (waiting === 0 && lastSeenAt <= nowMs - LATELY_MS && !leased.has(name)) workers.delete(name);
    return [...new Set([...workers.keys(), ...leased.keys()])].sort().map((name) => {
      const { lastSeenAt = startedAt, waiting = 0 } = workers.get(name) ?? {};
      return { name, lastSeenAt: waiting > 0 ? nowMs : lastSeenAt, leased: leased.get(name) ?? 0 };
    });
  }
}
