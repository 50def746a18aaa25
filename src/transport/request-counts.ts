import { BrokerError } from "../runtime/errors.ts";

interface Failure {
  readonly code: string;
  readonly status: number;
}

/** The requests for one operation. Codes are a fixed list, so no caller can make this grow. */
export class OperationCounts {
  requests = 0;
  readonly errors = new Map<string, { readonly status: number; count: number }>();

  noteError({ code, status }: Failure): void {
    const errors = this.errors.get(code) ?? { status, count: 0 };
    errors.count++;
    this.errors.set(code, errors);
  }

  /** A request whose messages are refused one by one is answered with 200. It counts once, by its gravest refusal. */
  noteRefusals(results: readonly unknown[]): void {
    let gravest: BrokerError | undefined;
    for (const result of results)
      if (result instanceof BrokerError && result.status > (gravest?.status ?? 0)) gravest = result;
    if (gravest) this.noteError(gravest);
  }
}

/** The requests that one app has answered, by operation. */
export class RequestCounts {
  readonly byOperation = new Map<string, OperationCounts>();
  /** Those of the protocols that are served beside it, by name, which its metrics report too. */
  readonly otherProtocols = new Map<string, RequestCounts>();

  /** The app asks for each route's when it is built, so that all are reported from the start. */
  of(operation: string): OperationCounts {
    const counts = this.byOperation.get(operation) ?? new OperationCounts();
    this.byOperation.set(operation, counts);
    return counts;
  }

  /** For a request that reached no operation: its path or method is unknown, or its site is refused. */
  noteUnrouted(error: Failure): void {
    const counts = this.of("none");
    counts.requests++;
    counts.noteError(error);
  }
}
