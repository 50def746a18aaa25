/** A group's retries and dead letters, as a snapshot holds them. */
import type { Place } from "./events.ts";
import type { Item } from "./group.ts";

export type SavedItem = [
  Place,
  attempt: number,
  dueAt: number,
  lease: string | null,
  chain: string | null,
  error: NonNullable<Item["error"]> | null,
  copy: Item["copy"] | null,
  redelivered?: boolean,
];

function save({ place, attempt, dueAt, lease, chain, error, copy, redelivered }: Item): SavedItem {
  return [place, attempt, dueAt, lease ?? null, chain ?? null, error ?? null, copy ?? null, redelivered];
}

/**
 * Some items as they were at one instant, to be read once, later. Making it copies only the list of them:
 * until it has been read it is in `unread`, where their owner calls `preserve` before changing one.
 */
export class ItemsSnapshot implements Iterable<SavedItem> {
  readonly #items: readonly Item[];
  readonly #unread: Set<ItemsSnapshot>;
  readonly #preserved = new Map<Item, SavedItem>();

  constructor(items: Iterable<Item>, unread: Set<ItemsSnapshot>) {
    this.#items = [...items];
    this.#unread = unread.add(this);
  }

  preserve(item: Item): void {
    if (!this.#preserved.has(item)) this.#preserved.set(item, save(item));
  }

  *[Symbol.iterator](): Iterator<SavedItem> {
    for (const item of this.#items) yield this.#preserved.get(item) ?? save(item);
    this.#unread.delete(this);
  }

  toJSON(): SavedItem[] {
    return [...this];
  }
}
