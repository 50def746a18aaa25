import type { QueuePosition } from "./events.ts";

export interface SavedRemovals {
  readonly positions: QueuePosition[];
  readonly delayed: [id: string, dueAt: number][];
}

/** Jobs that were removed before the group had reached them. It drops each instead of delivering it. Pure. */
export class Removals {
  readonly positions: Set<QueuePosition>;
  /** A delayed message has no position yet, so these are by id, with their due times. */
  readonly delayed: Map<string, number>;

  /** Whether the group has ever had a job removed, in any state. If not, none needs looking for. */
  hasBeenUsed: boolean;

  constructor(saved?: SavedRemovals) {
    this.hasBeenUsed = saved !== undefined;
    this.positions = new Set(saved?.positions);
    this.delayed = new Map(saved?.delayed);
  }

  get size(): number {
    return this.positions.size + this.delayed.size;
  }

  get saved(): SavedRemovals {
    return { positions: [...this.positions], delayed: [...this.delayed] };
  }

  /** A delayed message has joined its queue. */
  place(id: string, position: QueuePosition): void {
    if (this.delayed.delete(id)) this.positions.add(position);
  }

  forgetPositions(isPassed: (position: QueuePosition) => boolean): void {
    for (const position of this.positions) if (isPassed(position)) this.positions.delete(position);
  }

  forgetDelayedBefore(timeMs: number): void {
    for (const [id, dueAt] of this.delayed) if (dueAt < timeMs) this.delayed.delete(id);
  }
}
