/** Why a request is no longer allowed, if it is not. It becomes the reason of the request's signal. */
type Refusal = () => Error | undefined;

/** One request's time among the waiting ones, until it is disposed of. */
export interface Wait extends Disposable {
  readonly signal: AbortSignal;
}

/** The requests that are waiting, such as long polls, so that a drain or a revoked token can end them. */
export class WaitingRequests {
  readonly #waiting = new Map<AbortController, Refusal>();
  readonly #draining: AbortSignal | undefined;

  constructor(draining: AbortSignal | undefined) {
    this.#draining = draining;
    draining?.addEventListener("abort", () => {
      for (const controller of this.#waiting.keys()) controller.abort();
    });
  }

  endDisallowed(): void {
    for (const [controller, refusal] of this.#waiting) abortIfRefused(controller, refusal);
  }

  async run<T>(
    request: Request,
    server: unknown,
    refusal: Refusal,
    work: (signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    using wait = this.begin(request, server, refusal);
    return await work(wait.signal);
  }

  /** `server` is what the runtime passed to `fetch` after the request. */
  begin(request: Request, server: unknown, refusal: Refusal): Wait {
    liftIdleLimit(server, request);
    const controller = new AbortController();
    const end = (): void => controller.abort();
    abortIfRefused(controller, refusal);
    if (request.signal.aborted || this.#draining?.aborted) end();
    request.signal.addEventListener("abort", end);
    this.#waiting.set(controller, refusal);
    return {
      signal: controller.signal,
      [Symbol.dispose]: () => {
        this.#waiting.delete(controller);
        request.signal.removeEventListener("abort", end);
      },
    };
  }
}

function abortIfRefused(controller: AbortController, refusal: Refusal): void {
  const reason = refusal();
  if (reason) controller.abort(reason);
}

/** Bun closes an idle request. The limit is lifted here and not in `listen`, so that a mounted app benefits too. */
function liftIdleLimit(server: unknown, request: Request): void {
  const bun = server as { timeout?(request: Request, seconds: number): void } | undefined;
  if (typeof bun?.timeout === "function") bun.timeout(request, 0);
}
