import { LIMITS } from "../../api/limits.ts";
import { offsetOf, type QueuePosition, queueIdOf } from "./events.ts";

/** Where one priority's cursor stands in one queue, and how many messages it has taken that lie past the main cursor. */
export type PriorityCursor = readonly [priority: number, position: QueuePosition, taken: number];

/** The same, with a change in that count. */
export type PriorityMove = readonly [priority: number, position: QueuePosition, change: number];

/** One number for a queue and a priority. */
export function cursorIdOf(queueId: number, priority: number): number {
  return queueId * (LIMITS.priority + 1) + priority;
}

/**
 * A priority above 0 has a cursor of its own, which runs ahead of the group's main one and takes only messages of
 * that priority. The main cursor later passes those. A priority's cursor exists only while it is ahead. Pure.
 */
export class PriorityCursors {
  readonly #cursors = new Map<number, PriorityCursor>();

  constructor(saved: readonly PriorityCursor[] = []) {
    for (const cursor of saved) this.move(cursor);
  }

  get saved(): PriorityCursor[] {
    return [...this.#cursors.values()];
  }

  get isEmpty(): boolean {
    return this.#cursors.size === 0;
  }

  /** The messages past the main cursors that are no longer unseen. */
  get takenCount(): number {
    return this.saved.reduce((sum, [, , taken]) => sum + taken, 0);
  }

  /** 0 if the priority has no cursor in that queue. */
  offsetIn(queueId: number, priority: number): number {
    const cursor = this.#cursors.get(cursorIdOf(queueId, priority));
    return cursor ? offsetOf(cursor[1]) : 0;
  }

  furthestIn(queueId: number): number {
    return Math.max(0, ...this.saved.map(([priority]) => this.offsetIn(queueId, priority)));
  }

  hasTaken(position: QueuePosition, priority: number): boolean {
    return priority > 0 && offsetOf(position) < this.offsetIn(queueIdOf(position), priority);
  }

  /** A cursor never goes back. */
  move([priority, position, change]: PriorityMove): void {
    const id = cursorIdOf(queueIdOf(position), priority);
    const [, before = position, takenBefore = 0] = this.#cursors.get(id) ?? [];
    this.#cursors.set(id, [priority, Math.max(before, position), Math.max(0, takenBefore + change)]);
  }

  /** Forgets those that the main cursors have reached. */
  catchUp(mainCursors: readonly number[]): void {
    for (const [id, [, position]] of this.#cursors)
      if (offsetOf(position) <= (mainCursors[queueIdOf(position)] ?? 0)) this.#cursors.delete(id);
  }

  clear(): void {
    this.#cursors.clear();
  }
}
