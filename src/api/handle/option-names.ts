/** Checks what a handle's methods are given, with advice for those who know BullMQ. */
import { type BrokerError, quote } from "../../runtime/errors.ts";
import { misspelt } from "../../runtime/nearest.ts";
import { checkObject, invalid } from "../arguments.ts";
import { GROUP_OPTIONS } from "../group-options.ts";
import type { GroupOptions } from "../types.ts";

export const JOBS_OPTIONS: ReadonlySet<string> = new Set([...GROUP_OPTIONS, "schema", "group", "retention"]);
const BACKOFF_OPTIONS: ReadonlySet<string> = new Set(["initial", "max"]);

const FROM_BULLMQ: ReadonlyMap<string, string> = new Map([
  ["jobId", "idempotencyKey, an option of add()"],
  ["deduplication", "idempotencyKey, an option of add()"],
  ["attempts", "maxAttempts, an option of jobs()"],
  ["limiter", "rate: { max, per }, an option of jobs()"],
  ["lockDuration", "lease, an option of jobs()"],
  ["removeOnComplete", "retention, an option of jobs()"],
  ["repeat", "schedule(name, { cron }, data)"],
  ["pattern", "cron, in the timing of schedule()"],
  ["tz", "zone, in the timing of schedule()"],
  ["concurrency", "concurrency in work(), or maxLeased in jobs() for all workers together"],
]);

export function checkNames(options: object, known: ReadonlySet<string>, prefix = ""): void {
  for (const name in checkObject(options))
    if (!known.has(name))
      throw invalid(`There is no option ${quote(prefix + name)}`, adviceFor(name, known, prefix));
}

function adviceFor(name: string, known: ReadonlySet<string>, prefix: string): string {
  const ours = FROM_BULLMQ.get(name);
  if (ours) return `use ${ours}`;
  if (JOBS_OPTIONS.has(name)) return "give it to jobs(), since it holds for the whole queue";
  const meant = misspelt(name, known);
  if (meant) return `the nearest is ${prefix}${meant}`;
  return `the options are ${Array.from(known, (each) => prefix + each).join(", ")}`;
}

/** The values are the broker's to check. */
export function checkBackoff({ backoff }: GroupOptions): void {
  if (backoff === undefined) return;
  if (typeof backoff !== "object" || backoff === null)
    throw invalid(`backoff is ${quote(backoff)}`, 'write it like { initial: "1s", max: "10m" }');
  checkNames(backoff, BACKOFF_OPTIONS, "backoff.");
}

export function checkJobId(id: string): void {
  if (typeof id === "string") return;
  throw invalid(
    `The job's id is ${typeof id === "object" && id !== null ? "an object" : quote(id)}`,
    "pass job.id, where job is what add() gave once it was awaited",
  );
}

export function nameBeforeData(): BrokerError {
  return invalid(
    "add takes a job's data and its options, and no name before them",
    "write add(data, { tag: name, ...options })",
  );
}
