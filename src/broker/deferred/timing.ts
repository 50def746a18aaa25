/** When a schedule falls due. Pure. */
import { Cron } from "croner";
import { checkDelay, checkText, invalid } from "../../api/arguments.ts";
import type { Timing } from "../../api/types.ts";
import { messageOf, quote } from "../../runtime/errors.ts";

const SHORTEST_EVERY_MS = 10;
const LONGEST_CRON = 200;
/** A firing that is later than this has been missed, whatever held it up. */
const LATEST_MS = 60_000;
/** After a start, so has one that is late by this share of the time until the next. */
const LATEST_SHARE_AFTER_START = 1 / 10;
const CRON_REMEDY = 'give five fields, from the minute to the weekday, as in "0 2 * * *"';

/** As the log has it. */
export type StoredTiming = ({ readonly cron: string; readonly zone: string } | { readonly every: number }) & {
  readonly missed: "once" | "skip";
};

export function checkTiming({ cron, zone, every, missed = "once" }: Timing, nowMs: number): StoredTiming {
  const rule = typeof missed === "string" ? missed.toLowerCase() : "";
  if (rule !== "once" && rule !== "skip") throw invalid(`missed is ${quote(missed)}`, "give once or skip");
  if ((cron === undefined) === (every === undefined))
    throw invalid(
      "The schedule has both or neither of cron and every",
      'give one, as in { cron: "0 2 * * *" } or { every: "5m" }',
    );
  if (every !== undefined) {
    if (zone !== undefined)
      throw invalid("A zone means nothing to every", "leave it out, or give a cron instead");
    const everyMs = checkDelay(every, "every");
    if (everyMs < SHORTEST_EVERY_MS)
      throw invalid(`every is ${quote(every)}`, `give ${SHORTEST_EVERY_MS}ms or more`);
    return { every: everyMs, missed: rule };
  }
  const timing = { cron: checkCron(cron as string), zone: checkZone(zone ?? "UTC"), missed: rule } as const;
  if (dueAfter(timing, nowMs, nowMs) === null)
    throw invalid(`The cron ${quote(cron)} never falls due`, "check its day and its month");
  return timing;
}

function checkCron(given: string): string {
  const cron = checkText("cron", given).trim().split(/\s+/).join(" ");
  // The library would take text with a colon for one date.
  if (cron.length > LONGEST_CRON || cron.includes(":")) throw invalid(`cron is ${quote(given)}`, CRON_REMEDY);
  try {
    new Cron(cron, { timezone: "UTC" });
    return cron;
  } catch (error) {
    throw invalid(
      `The cron ${quote(given)} is not valid (${quote(messageOf(error).replace(/^Cron\w+: /, ""))})`,
      CRON_REMEDY,
    );
  }
}

function checkZone(zone: string): string {
  checkText("zone", zone);
  try {
    const { timeZone } = new Intl.DateTimeFormat("en", { timeZone: zone }).resolvedOptions();
    // Runtimes disagree on which of a zone's names is the first, so only the letter case is taken from them.
    return timeZone.toLowerCase() === zone.toLowerCase() ? timeZone : zone;
  } catch {
    throw invalid(`There is no time zone ${quote(zone)}`, "give an IANA name, such as Europe/Berlin or UTC");
  }
}

/** The first due time after `afterMs`, or null if there is none. An interval counts from `anchorMs`. */
export function dueAfter(timing: StoredTiming, anchorMs: number, afterMs: number): number | null {
  if ("every" in timing)
    return anchorMs + (Math.floor((afterMs - anchorMs) / timing.every) + 1) * timing.every;
  return new Cron(timing.cron, { timezone: timing.zone }).nextRun(new Date(afterMs))?.getTime() ?? null;
}

export interface Firing {
  readonly sends: boolean;
  readonly isMissed: boolean;
  readonly nextAt: number | null;
}

/** What to do about a due time that has come. `startedAtMs` is when this broker began to lead. */
export function firingOf(timing: StoredTiming, dueAt: number, nowMs: number, startedAtMs: number): Firing {
  const nextAt = dueAfter(timing, dueAt, dueAt);
  const share =
    dueAt < startedAtMs && nextAt !== null ? (nextAt - dueAt) * LATEST_SHARE_AFTER_START : LATEST_MS;
  if (nowMs - dueAt <= Math.min(LATEST_MS, share)) return { sends: true, isMissed: false, nextAt };
  return { sends: timing.missed === "once", isMissed: true, nextAt: dueAfter(timing, dueAt, nowMs) };
}
