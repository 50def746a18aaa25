import { KIB } from "../src/runtime/units.ts";

/** A prime, so that a lost or repeated batch or page shows as a wrong body. */
export const BODY_VARIANTS = 251;

export const BODY_SIZES: readonly (readonly [label: string, bytes: number])[] = [
  ["128B", 128],
  ["1KiB", KIB],
  ["64KiB", 64 * KIB],
];

/** Gives the body of the nth message. Its first byte names its variant. */
export function bodiesOf(bytes: number): (n: number) => Uint8Array {
  const bodies = Array.from({ length: BODY_VARIANTS }, (_, variant) => {
    const body = new Uint8Array(bytes);
    for (let at = 0; at < bytes; at++) body[at] = variant + at * 7;
    return body;
  });
  return (n) => bodies[n % BODY_VARIANTS] as Uint8Array;
}
