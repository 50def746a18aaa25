import type { Clock } from "../../runtime/clock.ts";
import { assert } from "../../runtime/errors.ts";

/** Keeps a resource until it has been shut down and the last holder has let go, or time has run out. */
export class ReferenceCount {
  readonly #clock: Clock;
  readonly #dispose: () => void;
  #holds = 0;
  #shutDownAtMs: number | undefined;
  #disposed = false;

  constructor(clock: Clock, dispose: () => void) {
    this.#clock = clock;
    this.#dispose = dispose;
  }

  get isAvailable(): boolean {
    return this.#shutDownAtMs === undefined;
  }

  get isDisposed(): boolean {
    return this.#disposed;
  }

  /** False once shut down. Each true needs one `release`. */
  hold(): boolean {
    if (this.isAvailable) this.#holds++;
    return this.isAvailable;
  }

  release(): void {
    assert(this.#holds > 0, "each release has its hold");
    if (--this.#holds === 0 && !this.isAvailable) this.#disposeOnce();
  }

  /**
   * Refuses new holds. Returns whether the resource is gone, which it is if nobody holds it, or if the
   * first call was at least `forceAfterMs` ago.
   */
  shutdown(forceAfterMs: number): boolean {
    const nowMs = this.#clock.elapsed();
    this.#shutDownAtMs ??= nowMs;
    if (this.#holds === 0 || nowMs - this.#shutDownAtMs >= forceAfterMs) this.#disposeOnce();
    return this.#disposed;
  }

  #disposeOnce(): void {
    if (this.#disposed) return;
    this.#disposed = true;
    this.#dispose();
  }
}
