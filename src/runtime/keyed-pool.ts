/** Get-or-create, exactly once per key. */
export class KeyedPool<K, V> {
  readonly #values = new Map<K, V>();
  readonly #create: (key: K) => V;

  constructor(create: (key: K) => V) {
    this.#create = create;
  }

  get size(): number {
    return this.#values.size;
  }

  get(key: K): V | undefined {
    return this.#values.get(key);
  }

  getOrCreate(key: K): V {
    let value = this.#values.get(key);
    if (value === undefined) {
      value = this.#create(key);
      this.#values.set(key, value);
    }
    return value;
  }

  remove(key: K): V | undefined {
    const value = this.#values.get(key);
    this.#values.delete(key);
    return value;
  }

  [Symbol.iterator](): Iterator<[K, V]> {
    return this.#values.entries();
  }
}
