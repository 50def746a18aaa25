import { BrokerError } from "../runtime/errors.ts";

/** A command line that cannot be meant. It exits 2. */
export function misuse(problem: string, remedy: string): BrokerError {
  return new BrokerError("invalid_request", { problem, remedy });
}
