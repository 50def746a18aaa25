/** Runs asynchronous steps one at a time, in the order asked. A failure does not stop those after it. */
export class Mutex {
  #last: Promise<unknown> = Promise.resolve();
  #waiting = 0;

  get isIdle(): boolean {
    return this.#waiting === 0;
  }

  run<T>(step: () => T | Promise<T>): Promise<T> {
    this.#waiting++;
    const done = this.#last.then(step);
    const leave = (): number => this.#waiting--;
    this.#last = done.then(leave, leave);
    return done;
  }
}
