/** A group's retries and dead letters, as a snapshot holds them. */
import type { QueuePosition } from "./events.ts";
import type { TrackedMessage } from "./group.ts";

export type SavedMessage = [
  QueuePosition,
  attempt: number,
  dueAt: number,
  lease: string | null,
  chain: string | null,
  error: NonNullable<TrackedMessage["error"]> | null,
  copy: TrackedMessage["copy"] | null,
  redelivered?: boolean,
];

function save({
  place,
  attempt,
  dueAt,
  lease,
  chain,
  error,
  copy,
  redelivered,
}: TrackedMessage): SavedMessage {
  return [place, attempt, dueAt, lease ?? null, chain ?? null, error ?? null, copy ?? null, redelivered];
}

/**
 * Some items as they were at one instant, to be read once, later. Making it copies only the list of them:
 * until it has been read it is in `unread`, where their owner calls `preserve` before changing one.
 */
export class MessagesSnapshot implements Iterable<SavedMessage> {
  readonly #items: readonly TrackedMessage[];
  readonly #unread: Set<MessagesSnapshot>;
  readonly #preserved = new Map<TrackedMessage, SavedMessage>();

  constructor(items: Iterable<TrackedMessage>, unread: Set<MessagesSnapshot>) {
    this.#items = [...items];
    this.#unread = unread.add(this);
  }

  preserve(item: TrackedMessage): void {
    if (!this.#preserved.has(item)) this.#preserved.set(item, save(item));
  }

  *[Symbol.iterator](): Iterator<SavedMessage> {
    for (const item of this.#items) yield this.#preserved.get(item) ?? save(item);
    this.#unread.delete(this);
  }

  toJSON(): SavedMessage[] {
    return [...this];
  }
}
