import { explainFailure } from "../store/disk/files.ts";

/** The calls under way on a store, which must stay open until they have ended. */
export class OpenCalls {
  readonly #calls = new Set<unknown>();

  /** `start` runs at once. A failure of the disk comes out explained. */
  async run<T>(start: () => T | Promise<T>): Promise<T> {
    const call = start();
    this.#calls.add(call);
    try {
      return await call;
    } catch (error) {
      throw explainFailure(error);
    } finally {
      this.#calls.delete(call);
    }
  }

  /** Of those that have started by now. It never rejects. */
  ended(): Promise<unknown> {
    return Promise.allSettled(this.#calls);
  }
}
