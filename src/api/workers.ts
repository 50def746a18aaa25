import type { Clock } from "../runtime/clock.ts";
import { stopping } from "../runtime/errors.ts";
import { tracedHandler } from "./tracing.ts";
import type { ConsumeHandler, ConsumeOptions, Worker, WorkQueue } from "./types.ts";
import { GroupWorker } from "./worker.ts";

/** The workers that run over one broker or client, so that closing it stops them. */
export class Workers {
  readonly clock: Clock;
  readonly #queue: WorkQueue;
  readonly #running = new Set<GroupWorker>();
  readonly #closing = new AbortController();

  constructor(queue: WorkQueue, clock: Clock) {
    this.#queue = queue;
    this.clock = clock;
  }

  /** Aborts when the broker or client begins to close. */
  get closing(): AbortSignal {
    return this.#closing.signal;
  }

  get size(): number {
    return this.#running.size;
  }

  start(topic: string, group: string, handler: ConsumeHandler, options: ConsumeOptions = {}): Worker {
    if (this.closing.aborted) throw stopping();
    const worker = new GroupWorker(
      this.#queue,
      this.clock,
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
    this.#closing.abort();
    await Promise.all(Array.from(this.#running, (worker) => worker.stop()));
  }
}
