import type { Position } from "../api/types.ts";
import { BrokerError, quote } from "../runtime/errors.ts";
import { parseTime } from "../runtime/units.ts";
import { misuse } from "./misuse.ts";

/** `name` is what the help calls the value, for the error. */
export function positionOf(text: string, name: string): Position {
  if (/^(earliest|latest)$/i.test(text)) return text.toLowerCase();
  try {
    return parseTime(text, name);
  } catch (error) {
    if (!(error instanceof BrokerError) || "epochSeconds" in error.details) throw error;
    throw misuse(`${name} is ${quote(text)}`, "give earliest, latest or a time like 2030-01-31T09:00:00Z");
  }
}
