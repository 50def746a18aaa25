/** Keeps values up to a total weight, and forgets the least recently used first. */
export class LruCache<Value> {
  readonly #limit: number;
  /** The least recently used first. */
  readonly #entries = new Map<string, { readonly value: Value; readonly weight: number }>();
  #weight = 0;

  constructor(limit: number) {
    this.#limit = limit;
  }

  get(key: string): Value | undefined {
    const entry = this.#entries.get(key);
    if (!entry) return undefined;
    this.#entries.delete(key);
    this.#entries.set(key, entry);
    return entry.value;
  }

  /** The newest value stays even if it alone is over the limit. */
  set(key: string, value: Value, weight: number): Value {
    this.#delete(key);
    this.#weight += weight;
    for (const oldest of this.#entries.keys()) {
      if (this.#weight <= this.#limit) break;
      this.#delete(oldest);
    }
    this.#entries.set(key, { value, weight });
    return value;
  }

  #delete(key: string): void {
    this.#weight -= this.#entries.get(key)?.weight ?? 0;
    this.#entries.delete(key);
  }
}
