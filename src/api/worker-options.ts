import { quote } from "../runtime/errors.ts";
import { checkInteger, checkOptions, invalid } from "./arguments.ts";
import { GROUP_OPTIONS } from "./group-options.ts";
import { LIMITS } from "./limits.ts";
import type { ConsumeHandler, ConsumeOptions } from "./types.ts";
import { checkWorkerName } from "./worker-name.ts";

export const CONSUME_OPTIONS: ReadonlySet<string> = new Set([
  "concurrency",
  "onError",
  "name",
  ...GROUP_OPTIONS,
]);

/** Marks the worker of a `jobs()` handle. It stores what its handler returns, and calls `setUp` before it puts its group. */
export const FOR_JOBS: unique symbol = Symbol("keelmq.forJobs");

export interface WorkerOptions extends ConsumeOptions {
  readonly [FOR_JOBS]?: { readonly setUp: () => Promise<void> };
}

/** The values of the group's settings are the broker's to check. */
export function checkWorker(handler: ConsumeHandler, options: ConsumeOptions): void {
  if (typeof handler !== "function")
    throw invalid(`The handler is ${quote(handler)}`, "pass a function, then the options");
  checkOptions(options, CONSUME_OPTIONS);
  const { concurrency = 1, onError, name } = options;
  checkInteger("concurrency", concurrency, 1, LIMITS.unsettled);
  if (onError !== undefined && typeof onError !== "function")
    throw invalid(`onError is ${quote(onError)}`, "pass a function");
  if (name !== undefined) checkWorkerName(name);
}
