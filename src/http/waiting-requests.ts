/** The requests that are waiting, such as long polls, so that a drain or a revoked token can end them. */
export class WaitingRequests {
  readonly #waiting = new Map<AbortController, () => boolean>();
  readonly #draining: AbortSignal | undefined;

  constructor(draining: AbortSignal | undefined) {
    this.#draining = draining;
    draining?.addEventListener("abort", () => {
      for (const controller of this.#waiting.keys()) controller.abort();
    });
  }

  endDisallowed(): void {
    for (const [controller, isAllowed] of this.#waiting) if (!isAllowed()) controller.abort();
  }

  /** `server` is what the runtime passed to `fetch` after the request. */
  async run<T>(
    request: Request,
    server: unknown,
    isAllowed: () => boolean,
    work: (signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    liftIdleLimit(server, request);
    const controller = new AbortController();
    const end = (): void => controller.abort();
    if (request.signal.aborted || this.#draining?.aborted || !isAllowed()) end();
    request.signal.addEventListener("abort", end);
    this.#waiting.set(controller, isAllowed);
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
