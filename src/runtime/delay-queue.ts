/** An item's place in a `DelayQueue`, by which it can be removed early. */
export interface Delayed<T> {
  readonly item: T;
  readonly dueMs: number;
}

interface Node<T> extends Delayed<T> {
  readonly arrival: number;
  /** Its position in the heap, or -1 once it has left. */
  index: number;
}

function precedes<T>(a: Node<T>, b: Node<T>): boolean {
  return a.dueMs < b.dueMs || (a.dueMs === b.dueMs && a.arrival < b.arrival);
}

/** Items ordered by due time, then by arrival. A binary heap; the caller reads the clock. */
export class DelayQueue<T> {
  readonly #heap: Node<T>[] = [];
  #arrivals = 0;

  get size(): number {
    return this.#heap.length;
  }

  get nextDueMs(): number | undefined {
    return this.#heap[0]?.dueMs;
  }

  add(item: T, dueMs: number): Delayed<T> {
    const node = { item, dueMs, arrival: this.#arrivals++, index: this.#heap.length };
    this.#heap.push(node);
    this.#settle(node);
    return node;
  }

  /** Does nothing if the item has left already. */
  remove(delayed: Delayed<T>): void {
    const node = delayed as Node<T>;
    if (this.#heap[node.index] !== node) return;
    const last = this.#heap.pop() as Node<T>;
    if (last !== node) {
      last.index = node.index;
      this.#settle(last);
    }
    node.index = -1;
  }

  /** Takes the earliest item, if it is due. */
  poll(nowMs: number): T | undefined {
    const first = this.#heap[0];
    if (!first || first.dueMs > nowMs) return undefined;
    this.remove(first);
    return first.item;
  }

  #settle(node: Node<T>): void {
    const heap = this.#heap;
    for (;;) {
      const parent = node.index > 0 ? heap[(node.index - 1) >> 1] : undefined;
      const left = heap[2 * node.index + 1];
      const right = heap[2 * node.index + 2];
      const child = left && right && precedes(right, left) ? right : left;
      const other =
        parent && precedes(node, parent) ? parent : child && precedes(child, node) ? child : undefined;
      if (!other) break;
      const vacated = other.index;
      other.index = node.index;
      heap[other.index] = other;
      node.index = vacated;
    }
    heap[node.index] = node;
  }
}
