import { ByPriority } from "./by-priority.ts";

export interface Turn<Key> {
  readonly key: Key;
  readonly priority: number;
}

/** The order keys that can give a batch, in the order of their turns. It is not stored, since it decides only that order. */
export class KeyTurns<Key extends object> implements Iterable<Turn<Key>> {
  readonly #byKey = new Map<Key, Turn<Key>>();
  readonly #waiting = new ByPriority<Turn<Key>>();
  /** Those that have come back since the last lease. They go behind the keys that the next look-ahead finds. */
  readonly #returned = new Set<Turn<Key>>();
  readonly #served = new WeakSet<Key>();

  get size(): number {
    return this.#byKey.size;
  }

  [Symbol.iterator](): Iterator<Turn<Key>> {
    return this.#byKey.values();
  }

  of(priority: number): ReadonlySet<Turn<Key>> {
    return this.#waiting.of(priority);
  }

  /** `priority` is that of the key's next batch, if it can give one. */
  set(key: Key, priority: number | undefined, isBeingServed: boolean): void {
    if (isBeingServed) this.#served.add(key);
    const before = this.#byKey.get(key);
    if (before?.priority === priority) return;
    if (before) {
      this.#byKey.delete(key);
      this.#waiting.delete(before);
      this.#returned.delete(before);
    }
    if (priority === undefined) return;
    const turn = { key, priority };
    this.#byKey.set(key, turn);
    (this.#served.has(key) ? this.#returned : this.#waiting).add(turn);
  }

  admitReturned(): void {
    for (const turn of this.#returned) this.#waiting.add(turn);
    this.#returned.clear();
  }
}
