import type { Clock } from "../runtime/clock.ts";
import { stopping } from "../runtime/errors.ts";
import { tracedHandler } from "./tracing.ts";
import type { ConsumeOptions, Handler, Worker, WorkQueue } from "./types.ts";
import { GroupWorker } from "./worker.ts";

/** The workers that run over one broker or client, so that closing it stops them. */
export class Workers {
  readonly #queue: WorkQueue;
  readonly #clock: Clock;
  readonly #running = new Set<GroupWorker>();
  #closed = false;

  constructor(queue: WorkQueue, clock: Clock) {
    this.#queue = queue;
    this.#clock = clock;
  }

  get size(): number {
    return this.#running.size;
  }

  start(topic: string, group: string, handler: Handler, options: ConsumeOptions = {}): Worker {
    if (this.#closed) throw stopping();
    const worker = new GroupWorker(
      this.#queue,
      this.#clock,
      topic,
      group,
      tracedHandler(handler, group),
      options,
    );
    this.#running.add(worker);
    worker.stopped.then(() => this.#running.delete(worker));
    return worker;
  }

  async stopAll(): Promise<void> {
    this.#closed = true;
    await Promise.all(Array.from(this.#running, (worker) => worker.stop()));
  }
}
