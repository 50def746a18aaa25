import type { Delayed, DelayQueue } from "../../runtime/delay-queue.ts";

/** Past this many times, those close together are counted at the later one. That bounds memory, and errs low. */
const EXACT_TIMES = 64;

/** A time and a count by turns, oldest first. */
export type SavedWindow = number[];

/** The recent deliveries that count against a rate. Each counts until `perMs` after its time. Pure. */
export class RateWindow {
  readonly topic: string;
  count = 0;
  readonly #due: DelayQueue<RateWindow>;
  readonly #onSlide: () => void;
  #entries: SavedWindow = [];
  #perMs = 0;
  #timer: Delayed<RateWindow> | undefined;

  /** It is in `due` while it counts anything. Whoever reads the clock calls `slide` when it falls due there. */
  constructor(topic: string, due: DelayQueue<RateWindow>, onSlide: () => void = () => {}) {
    this.topic = topic;
    this.#due = due;
    this.#onSlide = onSlide;
  }

  get saved(): SavedWindow {
    return [...this.#entries];
  }

  restore(saved: SavedWindow, perMs: number): void {
    for (let at = 0; at < saved.length; at += 2)
      this.add(saved[at] as number, saved[at + 1] as number, perMs);
  }

  add(atMs: number, count: number, perMs: number): void {
    const entries = this.#entries;
    const lastMs = entries.at(-2) ?? Number.NEGATIVE_INFINITY;
    const slotOf = (timeMs: number): number => Math.floor((timeMs * EXACT_TIMES) / perMs);
    this.#perMs = perMs;
    this.count += count;
    if (atMs <= lastMs || (entries.length >= 2 * EXACT_TIMES && slotOf(atMs) === slotOf(lastMs)))
      entries.splice(-2, 2, Math.max(atMs, lastMs), (entries.at(-1) as number) + count);
    else entries.push(atMs, count);
    // A replay reads no clock, so each delivery also slides the window up to its own time.
    if (this.#forgetUpTo(atMs - perMs) || !this.#timer) this.#arm();
  }

  slide(nowMs: number): void {
    this.#forgetUpTo(nowMs - this.#perMs);
    this.#arm();
    this.#onSlide();
  }

  /** For a changed rate. With none, nothing counts any more. */
  resize(perMs: number | undefined): void {
    if (perMs === undefined) this.#forgetUpTo(Number.POSITIVE_INFINITY);
    this.#perMs = perMs ?? 0;
    this.#arm();
  }

  /** After the clock has gone back, a delivery that seems to lie ahead counts from now. */
  pullIn(nowMs: number): void {
    if ((this.#entries.at(-2) ?? 0) <= nowMs) return;
    this.#entries = this.#entries.map((value, at) => (at % 2 === 0 ? Math.min(value, nowMs) : value));
    this.#arm();
  }

  #forgetUpTo(timeMs: number): boolean {
    const entries = this.#entries;
    let at = 0;
    for (; at < entries.length && (entries[at] as number) <= timeMs; at += 2)
      this.count -= entries[at + 1] as number;
    if (at > 0) entries.splice(0, at);
    return at > 0;
  }

  #arm(): void {
    const [oldestMs] = this.#entries;
    if (this.#timer) this.#due.remove(this.#timer);
    this.#timer = oldestMs === undefined ? undefined : this.#due.add(this, oldestMs + this.#perMs);
  }
}
