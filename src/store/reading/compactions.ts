import type { StoredRecord } from "../format/record.ts";
import { orderKeyTerm } from "../lookup/terms.ts";
import type { Compaction } from "../queues/visibility.ts";
import type { Records } from "./records.ts";

/** Bounds the memory of the cache of keys, over all topics. */
const MOST_CACHED_CHARACTERS = 4_000_000;
const CHARACTERS_BESIDE_A_KEY = 32;

/** A `deletion` is its key's newest record, and has no body. */
export type Standing = "current" | "superseded" | "deletion";

/** Tells the records that compaction keeps from those that it hides, by asking the index for each key's newest. */
export class Compactions {
  readonly #records: Records;
  /** By topic: the log offset of each key's newest record, as far as a compaction looks. */
  readonly #cache = new Map<string, { supersededBelow: number; newest: Map<string, number> }>();
  #characters = 0;

  constructor(records: Records) {
    this.#records = records;
  }

  /** For records of one topic. A record with no order key has no value to keep, and counts as superseded. */
  async standingsOf(
    topic: string,
    compaction: Compaction,
    records: readonly StoredRecord[],
  ): Promise<Standing[]> {
    const [below, supersededBelow] = compaction;
    const standings: Standing[] = [];
    for (const record of records) {
      const { logOffset } = record;
      const key = logOffset < below ? record.orderKey : undefined;
      if (key === undefined) {
        standings.push(logOffset < below ? "superseded" : "current");
        continue;
      }
      const known = this.#newestIn(topic, supersededBelow).get(key);
      const newest = known ?? (await this.#findNewest(topic, supersededBelow, key, logOffset));
      standings.push(newest > logOffset ? "superseded" : record.sentBodyBytes === 0 ? "deletion" : "current");
    }
    return standings;
  }

  /** The newest stored record of a key between two log offsets, hidden or not. */
  async newestOf(topic: string, key: string, from: number, below: number): Promise<StoredRecord | undefined> {
    for await (const record of this.#records.newestFirst(orderKeyTerm(topic, key), below, topic, from))
      if (record.topic === topic && record.orderKey === key) return record;
    return undefined;
  }

  /** `knownAt` is where some record of the key lies. */
  async #findNewest(topic: string, supersededBelow: number, key: string, knownAt: number): Promise<number> {
    const newest = (await this.newestOf(topic, key, knownAt + 1, supersededBelow))?.logOffset ?? knownAt;
    if (this.#characters > MOST_CACHED_CHARACTERS) {
      this.#cache.clear();
      this.#characters = 0;
    }
    this.#newestIn(topic, supersededBelow).set(key, newest);
    this.#characters += key.length + CHARACTERS_BESIDE_A_KEY;
    return newest;
  }

  #newestIn(topic: string, supersededBelow: number): Map<string, number> {
    let cached = this.#cache.get(topic);
    if (cached?.supersededBelow !== supersededBelow) {
      cached = { supersededBelow, newest: new Map() };
      this.#cache.set(topic, cached);
    }
    return cached.newest;
  }
}
