import * as v from "valibot";
import { duration } from "../runtime/settings.ts";

/** A duration with its unit. The API takes a bare number for milliseconds, where a shell's user means seconds. */
export function length(minMs = 1): v.GenericSchema<string | number, number> {
  return v.pipe(
    v.custom<string | number>(
      (text) => !(Number(text) > 0),
      ({ input }) => `it has no unit; write one, such as ${input}s or ${input}m`,
    ),
    duration(minMs),
  );
}
