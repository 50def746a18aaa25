import type { Cancel, Clock } from "./clock.ts";

export interface Bounds {
  readonly maxCount: number;
  readonly maxBytes: number;
}

interface Entry<T> {
  readonly item: T;
  readonly bytes: number;
  previous: Entry<T> | undefined;
  next: Entry<T> | undefined;
  /** Set while the entry is an offer that waits for room. */
  waiting: { readonly answer: (taken: boolean) => void; readonly cancel: Cancel } | undefined;
}

/**
 * First in, first out, bounded by count and by bytes. An item larger than the bound passes when the queue
 * is empty, or it would wait for ever. Waiting offers keep their order.
 */
export class BoundedQueue<T> {
  readonly #bounds: Bounds;
  readonly #clock: Clock;
  // One list holds the accepted entries and then, from `#firstOffer` on, the waiting ones.
  #head: Entry<T> | undefined;
  #tail: Entry<T> | undefined;
  #firstOffer: Entry<T> | undefined;
  #count = 0;
  #bytes = 0;

  constructor(bounds: Bounds, clock: Clock) {
    this.#bounds = bounds;
    this.#clock = clock;
  }

  /** Resolves to false if no room came within the time. */
  offer(item: T, bytes: number, timeoutMs: number = Number.POSITIVE_INFINITY): Promise<boolean> {
    const accepted = !this.#firstOffer && this.#fits(bytes);
    const entry: Entry<T> = { item, bytes, previous: this.#tail, next: undefined, waiting: undefined };
    if (this.#tail) this.#tail.next = entry;
    else this.#head = entry;
    this.#tail = entry;
    if (accepted) {
      this.#accept(entry);
      return Promise.resolve(true);
    }
    this.#firstOffer ??= entry;
    return new Promise((answer) => {
      const cancel = this.#after(timeoutMs, () => {
        this.#withdraw(entry);
        this.#admitOffers();
      });
      entry.waiting = { answer, cancel };
    });
  }

  poll(): T | undefined {
    if (this.#count === 0) return undefined;
    const entry = this.#head as Entry<T>;
    this.#unlink(entry);
    this.#count--;
    this.#bytes -= entry.bytes;
    this.#admitOffers();
    return entry.item;
  }

  #fits(bytes: number): boolean {
    const { maxCount, maxBytes } = this.#bounds;
    return this.#count === 0 || (this.#count < maxCount && this.#bytes + bytes <= maxBytes);
  }

  #accept(entry: Entry<T>): void {
    this.#count++;
    this.#bytes += entry.bytes;
    this.#answer(entry, true);
  }

  #withdraw(entry: Entry<T>): void {
    // At once, or refused offers would pile up behind a consumer that is stuck.
    if (this.#firstOffer === entry) this.#firstOffer = entry.next;
    this.#unlink(entry);
    this.#answer(entry, false);
  }

  #answer(entry: Entry<T>, taken: boolean): void {
    entry.waiting?.cancel();
    entry.waiting?.answer(taken);
    entry.waiting = undefined;
  }

  #admitOffers(): void {
    for (let entry = this.#firstOffer; entry && this.#fits(entry.bytes); entry = entry.next) {
      this.#accept(entry);
      this.#firstOffer = entry.next;
    }
  }

  #unlink({ previous, next }: Entry<T>): void {
    if (previous) previous.next = next;
    else this.#head = next;
    if (next) next.previous = previous;
    else this.#tail = previous;
  }

  #after(timeoutMs: number, callback: () => void): Cancel {
    return Number.isFinite(timeoutMs) ? this.#clock.after(timeoutMs, callback) : () => {};
  }
}
