import { escapeControls } from "../runtime/errors.ts";

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const SPANS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
  ["s", 1000],
] as const;

export function whole(count: number): string {
  return WHOLE.format(count);
}

export function compact(count: number): string {
  return COMPACT.format(count);
}

export function counted(count: number, noun: string): string {
  return `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function span(ms: number): string {
  const [unit, unitMs] = SPANS.find(([, size]) => ms >= size) ?? ["ms", 1];
  return `${Number((ms / unitMs).toFixed(ms < 10 * unitMs ? 1 : 0))} ${unit}`;
}

export function fromNow(timeMs: number): string {
  const aheadMs = Math.round((timeMs - Date.now()) / 1000) * 1000;
  if (aheadMs === 0) return "just now";
  return aheadMs > 0 ? `in ${span(aheadMs)}` : `${span(-aheadMs)} ago`;
}

export const LOCAL_ZONE: string = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** In the browser's zone, as `2030-01-31 09:00:00.000`. */
export function localTime(timeMs: number): string {
  const shifted = new Date(timeMs - new Date(timeMs).getTimezoneOffset() * 60_000);
  return shifted.toISOString().replace("T", " ").slice(0, -1);
}

export function moment(timeMs: number | null | undefined): string | undefined {
  return timeMs == null ? undefined : `${localTime(timeMs)} (${fromNow(timeMs)})`;
}

/** Leaves out the parts that are false or empty. */
export function joined(separator: string, parts: readonly unknown[]): string {
  return parts.filter(Boolean).join(separator);
}

/** Users' text with its layout kept, and with characters that would hide or reorder it spelled out. */
export function legible(text: string): string {
  return text.replaceAll("\r\n", "\n").replace(/[^\n\t]+/g, escapeControls);
}
