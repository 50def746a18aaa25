const NONE: ReadonlySet<never> = new Set();

/** A set that is read one priority at a time, each in the order of arrival. */
export class ByPriority<Item extends { readonly priority: number }> implements Iterable<Item> {
  readonly #levels: (Set<Item> | undefined)[] = [];
  #size = 0;

  get size(): number {
    return this.#size;
  }

  of(priority: number): ReadonlySet<Item> {
    return this.#levels[priority] ?? NONE;
  }

  has(item: Item): boolean {
    return this.of(item.priority).has(item);
  }

  add(item: Item): void {
    this.#levels[item.priority] ??= new Set();
    const level = this.#levels[item.priority] as Set<Item>;
    const before = level.size;
    this.#size += level.add(item).size - before;
  }

  delete(item: Item): void {
    if (this.#size > 0 && this.#levels[item.priority]?.delete(item)) this.#size--;
  }

  /** Highest priority first. */
  *[Symbol.iterator](): Iterator<Item> {
    for (const level of this.#levels.toReversed()) if (level) yield* level;
  }
}
