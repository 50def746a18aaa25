import { BrokerError, quote } from "./errors.ts";
import { warnOnce } from "./warnings.ts";

/** `"250ms"`, `"30s"`, `"5m"`, `"1h30m"`, `"7d"`, `"2w"`, `"1y"` (365 days), or a number of milliseconds. */
export type Duration = string | number;
/** `"64KiB"`, `"1GiB"`, or a number of bytes. */
export type Size = string | number;
/** ISO 8601, a `Date`, or milliseconds since the epoch. */
export type Time = string | number | Date;

export const KIB = 1024;
export const MIB = 1024 * KIB;
export const GIB = 1024 * MIB;

const DAY_MS = 86400e3;
/** The units that every release reads, largest first. */
const PORTABLE_UNITS = Object.entries({ d: DAY_MS, h: 3600e3, m: 60e3, s: 1e3, ms: 1 });
const MILLISECONDS = new Map([["", 1], ["y", 365 * DAY_MS], ["w", 7 * DAY_MS], ...PORTABLE_UNITS]);
const PORTABLE_DURATION = /^[\d.]+ ?(ms|s|m|h|d)?$/;
const DURATION_TERM = /(\d+(?:\.\d+)?) ?([a-z]+) ?/giy;
/** A lone capital M, or any M straight after years. */
const MAYBE_MONTHS = /^[\d.]+ ?M$|[yY] ?[\d.]+ ?[mM](?![sS])/;
const RATE = /^(\d+) ?(?:\/|per) ?(.*[a-z])$/i;
const UNIT_WORD = /(?<![a-z])(sec(?:ond)?|min(?:ute)?|hour|day|week)s?$/i;
/** As seconds, the years 2001 to 2286. As milliseconds, a few months of 1970 that nobody means. */
const EPOCH_SECONDS = { from: 1e9, to: 1e10 } as const;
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
  const milliseconds = scaled(value, MILLISECONDS) ?? sumOfTerms(value);
  if (milliseconds === undefined)
    throw unreadable(name, value, "a duration of zero or more", "250ms, 30s, 5m, 1h30m, 7d, 2w or 1y");
  if (typeof value === "string" && MAYBE_MONTHS.test(value.trim())) {
    const remedy = "for months, give days, as in 180d";
    warnOnce(`months in ${name}`, `The M of the duration ${quote(value)} means minutes; ${remedy}`);
  }
  return milliseconds;
}

/** Reads `1h30m`. Each unit must be smaller than the one before, which catches slips such as `1m30m`. */
function sumOfTerms(value: unknown): number | undefined {
  const text = typeof value === "string" ? value.trim() : "";
  let [sum, length, lastUnitMs] = [0, 0, Number.POSITIVE_INFINITY];
  for (const [term, amount, unit = ""] of text.matchAll(DURATION_TERM)) {
    const unitMs = MILLISECONDS.get(unit.toLowerCase());
    if (unitMs === undefined || unitMs >= lastUnitMs) return undefined;
    sum += Number(amount) * unitMs;
    length += term.length;
    lastUnitMs = unitMs;
  }
  return length > 0 && length === text.length ? scaled(sum, MILLISECONDS) : undefined;
}

/** Rewrites a duration that an older broker could not read, such as `2w`. Any other value is left as it is. */
export function portableDuration<T>(value: T, name: string): T | string {
  if (typeof value !== "string" || PORTABLE_DURATION.test(value) || sumOfTerms(value) === undefined)
    return value;
  return formatDuration(parseDuration(value, name));
}

/** In the largest unit that gives a whole number. */
export function formatDuration(milliseconds: number): string {
  if (milliseconds === 0) return "0s";
  const [unit, unitMs] = PORTABLE_UNITS.find(([, each]) => milliseconds % each === 0) as [string, number];
  return `${milliseconds / unitMs}${unit}`;
}

/** Splits `10/1s`, `10/min` or `10 per hour` into a count and a duration. The caller checks each. */
export function splitRate(text: string): { max: number; per: string } | undefined {
  const [, max, stretch] = RATE.exec(text) ?? [];
  if (stretch === undefined) return undefined;
  const per = /^[a-z]/i.test(stretch) ? `1${stretch}` : stretch;
  return { max: Number(max), per: per.replace(UNIT_WORD, (word) => word.charAt(0).toLowerCase()) };
}

export function parseSize(value: Size, name: string): number {
  const bytes = scaled(value, BYTES);
  if (bytes !== undefined) return bytes;
  throw unreadable(name, value, "a size", "64KiB, 16MiB, 1GiB or a number of bytes");
}

export function parseTime(value: Time, name: string): number {
  const milliseconds = typeof value === "string" ? timeOfText(value.trim()) : value?.valueOf();
  if (typeof milliseconds === "number" && milliseconds >= 0 && milliseconds <= LAST_TIME_MS) {
    if (milliseconds >= EPOCH_SECONDS.from && milliseconds < EPOCH_SECONDS.to)
      throw inSeconds(name, milliseconds);
    return Math.floor(milliseconds);
  }
  throw unreadable(name, value, "a time", "2030-01-31T09:00:00Z, with its zone, or as epoch milliseconds");
}

function inSeconds(name: string, seconds: number): BrokerError {
  const [taken, meant] = [seconds, seconds * 1000].map((each) => new Date(each).toISOString());
  return new BrokerError("invalid_request", {
    problem: `${name} is ${seconds}, which looks like seconds since the epoch: as milliseconds it is ${taken}`,
    remedy: `multiply it by 1000, or write ${meant}`,
    details: { epochSeconds: seconds },
  });
}

function timeOfText(text: string): number {
  if (/^\d+(\.\d+)?$/.test(text)) return Number(text);
  const day = ISO_TIME.exec(text)?.[1];
  // Date.parse rolls 30 February over into March instead of refusing it.
  const exists = day !== undefined && new Date(day).toJSON()?.startsWith(day);
  return exists ? Date.parse(text.toUpperCase().replace(" ", "T")) : Number.NaN;
}

export function formatSize(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${Number((bytes / KIB ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}
