import { BrokerError } from "../runtime/errors.ts";
import { formatSize, KIB, MIB } from "../runtime/units.ts";

export const LIMITS = {
  /** With its attachment. */
  bodyBytes: 4 * MIB,
  batchMessages: 10_000,
  /** Bodies and properties together. */
  batchBytes: 16 * MIB,
  nameLength: 127,
  /** Tag, keys, order key, content type and properties together, as stored. */
  propertiesBytes: 32_000,
  queues: 1024,
  /** The names and values of one topic's metadata. */
  metadataBytes: 64 * KIB,
  pageMessages: 1000,
  pageBytes: 8 * MIB,
  leaseMs: 12 * 3_600_000,
  /** A hundred years. */
  delayMs: 36_525 * 86_400_000,
  idempotencyKeyLength: 256,
  /** A longer reason for a failure loses its middle. */
  errorLength: 1000,
  groupTags: 64,
  priority: 9,
  /** Of a job's result or progress, as JSON. */
  resultBytes: 64 * KIB,
  resultDepth: 64,
  workerNameLength: 200,
  /** Leased and retrying messages in one group. At the limit, it takes no new ones. */
  unsettled: 100_000,
  /** In one group. Past the limit, the oldest goes and counts as expired. */
  deadLetters: 100_000,
  /** Sends that a client has taken and that have no answer yet. Past this, a send is `overloaded`. */
  unansweredBytes: 256 * MIB,
  waitMs: 5 * 60_000,
} as const;

export function tooLarge(what: string, limitBytes: number, remedy: string): BrokerError {
  return new BrokerError("too_large", {
    problem: `${what} is larger than the limit of ${formatSize(limitBytes)} (${limitBytes} bytes)`,
    remedy,
    details: { limitBytes },
  });
}

export function bodyTooLarge(): BrokerError {
  return tooLarge("The body", LIMITS.bodyBytes, "split it, or store it elsewhere and send its address");
}

export function attachmentTooLarge(): BrokerError {
  return tooLarge(
    "The sum of the body and the attachment",
    LIMITS.bodyBytes,
    "store one of them elsewhere and send its address",
  );
}

export function batchTooLarge(): BrokerError {
  return tooLarge("The batch", LIMITS.batchBytes, "send it as several batches");
}

export function propertiesTooLarge(): BrokerError {
  return tooLarge(
    "The sum of the tag, keys and properties",
    LIMITS.propertiesBytes,
    "move some of it to the body",
  );
}

export function checkBatchCount(count: number): void {
  if (count <= LIMITS.batchMessages) return;
  throw new BrokerError("too_large", {
    problem: `The batch has ${count} messages, and the limit is ${LIMITS.batchMessages}`,
    remedy: "send it as several batches",
  });
}

export const DEFAULT_PAGE_MESSAGES = 100;
