import { Worker } from "node:worker_threads";
import { type blocking, SystemCallError } from "../../../ffi/libc.ts";
import { KeyedPool } from "../../runtime/keyed-pool.ts";
import { KIB } from "../../runtime/units.ts";
import type { Lane } from "./disk.ts";
import type { Reply, Result } from "./worker.ts";

type Calls = typeof blocking;

interface Pending {
  readonly path: string;
  readonly resolve: (result: Result) => void;
  readonly reject: (error: unknown) => void;
}

/** worker.ts and all that it imports, as one script. Only the package's build defines it. */
declare const BUNDLED_DISK_WORKER: string | undefined;

function startWorker(): Worker {
  // A copy of the environment, which is the default, would need Deno's --allow-env.
  const env = {};
  // The package looks for no file, so it still works once a user's bundler has moved it.
  if (typeof BUNDLED_DISK_WORKER !== "undefined") return new Worker(BUNDLED_DISK_WORKER, { env, eval: true });
  // The executable has the worker as bytecode, which starts sooner, at its path under src/.
  const path = import.meta.url.includes("/$bunfs/") ? "./store/disk/worker.js" : "./worker.ts";
  return new Worker(new URL(path, import.meta.url), { env });
}

/** One lane's thread. It keeps the process alive only while a call is under way. */
class DiskThread {
  readonly #worker = startWorker();
  readonly #pending: Pending[] = [];

  constructor(onDeath: () => void) {
    this.#worker.on("message", (reply: Reply) => {
      const { path, resolve, reject } = this.#pending.shift() as Pending;
      if (this.#pending.length === 0) this.#worker.unref();
      if (typeof reply === "object" && "errno" in reply)
        reject(new SystemCallError(reply.syscall, path, reply.errno));
      else resolve(reply);
    });
    this.#worker.on("error", (error) => {
      onDeath();
      for (const { reject } of this.#pending.splice(0)) reject(error);
    });
    this.#worker.unref();
  }

  call(request: unknown[], path: string): Promise<Result> {
    return new Promise((resolve, reject) => {
      if (this.#pending.push({ path, resolve, reject }) === 1) this.#worker.ref();
      this.#worker.postMessage(request);
    });
  }
}

/** Shared by every store in the process, and started on first use. */
const threads: KeyedPool<Lane, DiskThread> = new KeyedPool(
  (lane) => new DiskThread(() => threads.remove(lane)),
);

/** A thread takes some 15 ms to start, which can pass while the store does other things. */
export function startThread(lane: Lane): void {
  threads.getOrCreate(lane);
}

export function callOn<Name extends keyof Calls>(
  lane: Lane,
  call: Name,
  ...args: Parameters<Calls[Name]>
): Promise<ReturnType<Calls[Name]>> {
  return threads.getOrCreate(lane).call([call, ...args], args[0]) as Promise<ReturnType<Calls[Name]>>;
}

/** A flush of more than this takes long enough, or has enough writers, that the core is better left to others. */
const LARGEST_POLLED_FLUSH_BYTES = 16 * KIB;
const QUICK_FLUSH_MS = 0.3;
let wasQuick = false;

/**
 * Keeps the event loop turning until a small flush has ended, if the last one was quick. Waking a thread that sleeps
 * can take half as long as a fast disk's flush. The loop serves all else meanwhile, and a slow disk gets no polling.
 */
export async function awaitFlush(bytes: number, flush: Promise<void>): Promise<void> {
  if (bytes > LARGEST_POLLED_FLUSH_BYTES) return flush;
  const untilMs = performance.now() + QUICK_FLUSH_MS;
  const poll = (): void => {
    next = performance.now() < untilMs ? setImmediate(poll) : undefined;
  };
  let next = wasQuick ? setImmediate(poll) : undefined;
  try {
    await flush;
  } finally {
    clearImmediate(next);
    wasQuick = performance.now() < untilMs;
  }
}
