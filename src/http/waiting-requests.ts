/** The requests that are waiting, such as long polls, so that a drain can end them. */
export class WaitingRequests {
  readonly #waiting = new Set<AbortController>();
  readonly #draining: AbortSignal | undefined;

  constructor(draining: AbortSignal | undefined) {
    this.#draining = draining;
    draining?.addEventListener("abort", () => {
      for (const controller of this.#waiting) controller.abort();
    });
  }

  /** `server` is what the runtime passed to `fetch` after the request. */
  async run<T>(request: Request, server: unknown, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    liftIdleLimit(server, request);
    const controller = new AbortController();
    const end = (): void => controller.abort();
    if (request.signal.aborted || this.#draining?.aborted) end();
    request.signal.addEventListener("abort", end);
    this.#waiting.add(controller);
    try {
      return await work(controller.signal);
    } finally {
      this.#waiting.delete(controller);
      request.signal.removeEventListener("abort", end);
    }
  }
}

/** Bun closes an idle request. The limit is lifted here and not in `listen`, so that a mounted app benefits too. */
function liftIdleLimit(server: unknown, request: Request): void {
  const bun = server as { timeout?(request: Request, seconds: number): void } | undefined;
  if (typeof bun?.timeout === "function") bun.timeout(request, 0);
}
