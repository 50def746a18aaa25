/** Checks a settlement, and turns it into one request for each receipt. */
import { checkDelay, checkList, checkOptions, checkToggle, invalid } from "../../api/arguments.ts";
import { jobJsonOf } from "../../api/job-json.ts";
import { LIMITS } from "../../api/limits.ts";
import type { Duration, Settlement } from "../../api/types.ts";
import { quote } from "../../runtime/errors.ts";
import { storedBytesOf } from "./error-tally.ts";
import type { Group } from "./group.ts";
import { checkDeliveryLease } from "./options.ts";
import { type Claim, claimOf } from "./receipts.ts";

const MEMBERS = {
  ack: new Set(["receipt", "result", "unlessLapsed", "anyAttempt"]),
  release: new Set(["receipt", "delay"]),
  retry: new Set(["receipt", "delay", "error"]),
  extend: new Set(["receipt", "lease", "progress", "anyAttempt"]),
  dead: new Set(["receipt", "error"]),
} as const;
export type Verb = keyof typeof MEMBERS;
const VERBS: ReadonlySet<string> = new Set(Object.keys(MEMBERS));
const EVENT_BYTES_PER_REQUEST = 40;
/** More than a report's record takes beside its JSON. */
const REPORT_BYTES = 512;

export interface Request extends Claim {
  readonly verb: Verb;
  /** The delay of a retry or a release, or the length of an extension. */
  readonly durationMs: number | undefined;
  readonly error: string | undefined;
  /** The result of an acknowledgement, or the progress of an extension. */
  readonly json: string | undefined;
  readonly unlessLapsed: boolean;
  readonly anyAttempt: boolean;
}

interface Members {
  readonly receipt: string;
  readonly delay?: Duration;
  readonly lease?: Duration;
  readonly error?: string;
  readonly result?: unknown;
  readonly progress?: unknown;
  readonly unlessLapsed?: boolean;
  readonly anyAttempt?: boolean;
}

/** Checks everything before anything is written. */
export function requestsOf(group: Group, settlement: Settlement): Request[] {
  checkOptions(settlement, VERBS);
  return (Object.keys(MEMBERS) as Verb[]).flatMap((verb) =>
    checkList<unknown>(verb, settlement[verb] ?? [], LIMITS.batchMessages).map((given): Request => {
      const mayBeBare = verb === "ack" || verb === "release";
      if (mayBeBare && (typeof given !== "object" || given === null))
        return requestOf(verb, claimOf(group, given as string));
      checkOptions(given as object, MEMBERS[verb]);
      const {
        receipt,
        delay,
        lease = group.settings.lease,
        error,
        result,
        progress,
        unlessLapsed = false,
        anyAttempt = false,
      } = given as Members;
      const durationMs =
        verb === "extend"
          ? checkDeliveryLease(lease)
          : delay === undefined
            ? undefined
            : checkDelay(delay, "delay");
      return requestOf(
        verb,
        claimOf(group, receipt),
        durationMs,
        error === undefined ? undefined : shortened(error),
        verb === "ack" ? jobJsonOf("result", result) : jobJsonOf("progress", progress),
        checkToggle("unlessLapsed", unlessLapsed),
        checkToggle("anyAttempt", anyAttempt),
      );
    }),
  );
}

/** Whether only format 3 can record it. */
export function needsJobsFormat({ verb, durationMs, json }: Request): boolean {
  return json !== undefined || (verb === "release" && Boolean(durationMs));
}

/** The most that a request's report adds to the log. */
export function reportBytesOf({ json = "" }: Request): number {
  return REPORT_BYTES + Buffer.byteLength(json);
}

/**
 * Splits the requests so that each part's records fit in a segment. There is always at least one part, so that a
 * repeated settlement still waits for the flush of the first.
 */
export function inParts(
  requests: readonly Request[],
  partBytes: number,
  hasReport: (request: Request) => boolean,
): Request[][] {
  const parts: Request[][] = [[]];
  let bytes = 0;
  for (const request of requests) {
    const size =
      EVENT_BYTES_PER_REQUEST +
      (request.error === undefined ? 0 : storedBytesOf(request.error)) +
      (hasReport(request) ? reportBytesOf(request) : 0);
    if (bytes > 0 && bytes + size > partBytes) {
      parts.push([]);
      bytes = 0;
    }
    parts.at(-1)?.push(request);
    bytes += size;
  }
  return parts;
}

/** Copies the fields one by one, since a spread would cost more than checking the receipt. */
function requestOf(
  verb: Verb,
  { receipt, lease, position }: Claim,
  durationMs?: number,
  error?: string,
  json?: string,
  unlessLapsed = false,
  anyAttempt = false,
): Request {
  return { verb, receipt, lease, position, durationMs, error, json, unlessLapsed, anyAttempt };
}

/** It loses its middle, since a JavaScript error has its cause on the first line, and a Python one on the last. */
function shortened(error: string): string {
  if (typeof error !== "string")
    throw invalid(`error is ${quote(error)}, which is not text`, "pass a string");
  if (error.length <= LIMITS.errorLength) return error.toWellFormed();
  const half = LIMITS.errorLength / 2;
  return `${error.slice(0, half)}…${error.slice(1 - half)}`.toWellFormed();
}
