/** What a broker has seen of its cluster over time. It reads no clock, and starts afresh with each process. */
import type { ClusterState } from "./cluster-state.ts";
import { isPresent } from "./decisions.ts";

/** Each further absence doubles the time that it takes to count as steady, up to this many times. */
const MOST_DOUBLINGS = 4;
/** Absences are forgotten after a stay of this many settling times. */
const FORGOTTEN_AFTER = 2 ** (MOST_DOUBLINGS + 1);

const OVERDUE_AFTER_MS = 600_000;

/** What time adds to the cluster's state, for the controller's decisions. */
export interface Standing {
  /** It has been away for `replaceAfter`. */
  isLost(broker: number): boolean;
  /** It has run for long enough to be given work that is not urgent. */
  isSteady(broker: number): boolean;
  /** The shard's first replica has been in sync for as long. */
  isFirstSteady(shard: number): boolean;
  /** The broker has been making its copy of a moving shard for so long that it may never finish. */
  isOverdue(shard: number, broker: number): boolean;
}

interface Stay {
  readonly isUp: boolean;
  readonly sinceMs: number;
  readonly absences: number;
}

class Stays {
  readonly #settleMs: number;
  readonly #stays = new Map<number, Stay>();

  constructor(settleMs: number) {
    this.#settleMs = settleMs;
  }

  note(id: number, isUp: boolean, nowMs: number): void {
    const last = this.#stays.get(id);
    if (last?.isUp === isUp) return;
    const isForgotten = !last || (last.isUp && nowMs - last.sinceMs >= FORGOTTEN_AFTER * this.#settleMs);
    const absences = (isForgotten ? 0 : last.absences) + Number(last?.isUp ?? false);
    this.#stays.set(id, { isUp, sinceMs: nowMs, absences });
  }

  awayMs(id: number, nowMs: number): number | undefined {
    const stay = this.#stays.get(id);
    return stay && !stay.isUp ? nowMs - stay.sinceMs : undefined;
  }

  isSteady(id: number, nowMs: number): boolean {
    const { isUp = false, sinceMs = 0, absences = 0 } = this.#stays.get(id) ?? {};
    return (
      isUp && nowMs - sinceMs >= this.#settleMs * 2 ** Math.min(MOST_DOUBLINGS, Math.max(0, absences - 1))
    );
  }
}

export class Observations {
  readonly #brokers: Stays;
  readonly #firstReplicas: Stays;
  /** By `SHARD BROKER`, for the copies that moves wait for. */
  #copyingSinceMs = new Map<string, number>();

  constructor(settleMs: number) {
    this.#brokers = new Stays(settleMs);
    this.#firstReplicas = new Stays(settleMs);
  }

  note(cluster: ClusterState, nowMs: number): void {
    for (const id of cluster.known.keys()) this.#brokers.note(id, cluster.brokers.has(id), nowMs);
    for (const [id, { replicas, inSync }] of cluster.shards) {
      const first = replicas[0] as number;
      this.#firstReplicas.note(id, inSync.includes(first) && isPresent(cluster, id, first), nowMs);
    }
    const copying = [...cluster.reassignments].flatMap(([id, { replicas }]) =>
      replicas
        .filter((broker) => !cluster.shards.get(id)?.inSync.includes(broker))
        .map((broker) => `${id} ${broker}`),
    );
    this.#copyingSinceMs = new Map(copying.map((key) => [key, this.#copyingSinceMs.get(key) ?? nowMs]));
  }

  /** Undefined if it runs. */
  awayMs(broker: number, nowMs: number): number | undefined {
    return this.#brokers.awayMs(broker, nowMs);
  }

  standingAt(nowMs: number, replaceAfterMs: number): Standing {
    return {
      isLost: (broker) => (this.awayMs(broker, nowMs) ?? -1) >= replaceAfterMs,
      isSteady: (broker) => this.#brokers.isSteady(broker, nowMs),
      isFirstSteady: (shard) => this.#firstReplicas.isSteady(shard, nowMs),
      isOverdue: (shard, broker) =>
        nowMs - (this.#copyingSinceMs.get(`${shard} ${broker}`) ?? nowMs) >=
        Math.min(replaceAfterMs, OVERDUE_AFTER_MS),
    };
  }
}
