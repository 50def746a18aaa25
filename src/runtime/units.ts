import { BrokerError, quote } from "./errors.ts";

/** `"250ms"`, `"30s"`, `"5m"`, `"72h"`, `"7d"`, or a number of milliseconds. */
export type Duration = string | number;
/** `"64KiB"`, `"1GiB"`, or a number of bytes. */
export type Size = string | number;
/** ISO 8601, a `Date`, or milliseconds since the epoch. */
export type Time = string | number | Date;

export const KIB = 1024;
export const MIB = 1024 * KIB;
export const GIB = 1024 * MIB;

const MILLISECONDS = new Map(Object.entries({ "": 1, ms: 1, s: 1e3, m: 60e3, h: 3600e3, d: 86400e3 }));
const BYTES = new Map(Object.entries({ "": 1, b: 1, kib: KIB, mib: MIB, gib: GIB, tib: 1024 * GIB }));
const LAST_TIME_MS = Date.UTC(9999, 11, 31, 23, 59, 59, 999);
const ISO_TIME = /^(\d{4}-\d\d-\d\d)(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d))?$/i;

function scaled(value: unknown, units: ReadonlyMap<string, number>): number | undefined {
  const match = typeof value === "string" ? /^(\d+(?:\.\d+)?) ?([a-z]*)$/i.exec(value.trim()) : null;
  const amount = match ? Number(match[1]) * (units.get(match[2]?.toLowerCase() ?? "") ?? Number.NaN) : value;
  const valid = typeof amount === "number" && amount >= 0 && amount <= Number.MAX_SAFE_INTEGER;
  return valid ? Math.round(amount) : undefined;
}

function unreadable(name: string, value: unknown, kind: string, examples: string): BrokerError {
  return new BrokerError("invalid_request", {
    problem: `${name} is ${quote(value)}, which is not ${kind}`,
    remedy: `write it like ${examples}`,
  });
}

/** `name` is what the user calls the value, for the error. */
export function parseDuration(value: Duration, name: string): number {
  const milliseconds = scaled(value, MILLISECONDS);
  if (milliseconds !== undefined) return milliseconds;
  throw unreadable(name, value, "a duration of zero or more", "250ms, 30s, 5m, 72h or 7d");
}

export function parseSize(value: Size, name: string): number {
  const bytes = scaled(value, BYTES);
  if (bytes !== undefined) return bytes;
  throw unreadable(name, value, "a size", "64KiB, 16MiB, 1GiB or a number of bytes");
}

export function parseTime(value: Time, name: string): number {
  const milliseconds = typeof value === "string" ? timeOfText(value.trim()) : value?.valueOf();
  if (typeof milliseconds === "number" && milliseconds >= 0 && milliseconds <= LAST_TIME_MS) {
    return Math.floor(milliseconds);
  }
  throw unreadable(name, value, "a time", "2030-01-31T09:00:00Z, with its zone, or as epoch milliseconds");
}

function timeOfText(text: string): number {
  if (/^\d+$/.test(text)) return Number(text);
  const day = ISO_TIME.exec(text)?.[1];
  // Date.parse rolls 30 February over into March instead of refusing it.
  const exists = day !== undefined && new Date(day).toJSON()?.startsWith(day);
  return exists ? Date.parse(text.toUpperCase().replace(" ", "T")) : Number.NaN;
}

export function formatSize(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${Number((bytes / KIB ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}
