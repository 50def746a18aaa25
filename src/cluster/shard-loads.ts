/** Which shard a new topic goes to. */
import type { Broker } from "../broker/broker.ts";
import type { Clock } from "../runtime/clock.ts";
import { GIB, MIB } from "../runtime/units.ts";
import { cheapest } from "./costs.ts";
import { isBeingUpgraded } from "./decisions.ts";
import type { Membership } from "./membership.ts";
import { askLeaders } from "./peer-calls.ts";
import type { Shard } from "./shard.ts";

const FRESH_MS = 1000;
/** The rate of writes is averaged over about this long. */
const RATE_WINDOW_MS = 60_000;

/** By shard id. One that takes no sends is left out. */
export type Loads = Record<number, number>;

interface Sample {
  readonly atMs: number;
  readonly logEnd: number;
  readonly bytesPerSecond: number;
}

export class ShardLoads {
  readonly #membership: Membership;
  readonly #shards: ReadonlyMap<number, Shard>;
  readonly #clock: Clock;
  readonly #samples = new WeakMap<Broker, Sample>();
  #survey: { readonly atMs: number; readonly leaders: string; readonly loads: Promise<Loads> } | undefined;
  #placedCount = 0;

  constructor(membership: Membership, shards: ReadonlyMap<number, Shard>, clock: Clock) {
    this.#membership = membership;
    this.#shards = shards;
    this.#clock = clock;
  }

  /** Call it every few seconds. */
  sample(): void {
    const atMs = this.#clock.elapsed();
    for (const { broker } of this.#shards.values()) {
      if (!broker) continue;
      const logEnd = broker.store.log.end;
      const last = this.#samples.get(broker) ?? { atMs, logEnd, bytesPerSecond: 0 };
      const kept = last.bytesPerSecond * Math.exp((last.atMs - atMs) / RATE_WINDOW_MS);
      const bytesPerSecond = kept + ((logEnd - last.logEnd) * 1000) / RATE_WINDOW_MS;
      this.#samples.set(broker, { atMs, logEnd, bytesPerSecond });
    }
  }

  /** A topic counts as 1, and so does each GiB that is stored, and each MiB that is written in a second. */
  async here(): Promise<Loads> {
    const loads: Loads = {};
    for (const { id, broker } of this.#shards.values()) {
      const status = broker?.store.sendRefusal
        ? undefined
        : await broker?.store.status().catch(() => undefined);
      if (!broker || !status) continue;
      const storedBytes = status.positions.written - status.positions.start + status.archive.bytes;
      const { bytesPerSecond = 0 } = this.#samples.get(broker) ?? {};
      loads[id] =
        broker.services.state.topics.size + Math.floor(storedBytes / GIB) + Math.floor(bytesPerSecond / MIB);
    }
    return loads;
  }

  /** Shards with the same load take turns. `placedCount` is how many topics ZooKeeper has placed. */
  async lightest(placedCount: number): Promise<number> {
    const { view } = this.#membership;
    const { shards } = view.config;
    const nowMs = this.#clock.elapsed();
    const leaders = Array.from(view.shards.values(), ({ leader }) => leader).join();
    // A higher count means that another broker has placed a topic since the survey.
    if (
      this.#survey?.leaders !== leaders ||
      placedCount > this.#placedCount ||
      nowMs - this.#survey.atMs > FRESH_MS
    )
      this.#survey = { atMs: nowMs, leaders, loads: askLeaders(this.#membership, "/load", this.here()) };
    const turn = Math.max(this.#placedCount, placedCount);
    this.#placedCount = turn + 1;
    if (isBeingUpgraded(view)) return turn % shards;
    const loads = await this.#survey.loads;
    const inTurn = Array.from({ length: shards }, (_, step) => (turn + step) % shards);
    // A shard that is still being made is worth the short wait.
    for (const each of inTurn) if (!view.shards.get(each)?.inSync.length) loads[each] ??= 0;
    const shard = cheapest(inTurn, (each) => [loads[each] ?? Number.POSITIVE_INFINITY]) as number;
    if (loads[shard] !== undefined) loads[shard]++;
    return shard;
  }
}
