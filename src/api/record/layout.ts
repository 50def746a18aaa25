const WIDTH_BYTES = { i32: 4, i64: 8, f64: 8, ipv4Host: 8 } as const;
const TWO_TO_32 = 2 ** 32;

export interface Layout<Name extends string> {
  readonly at: Readonly<Record<Name, number>>;
  readonly sizeBytes: number;
}

/** Sums the widths of big-endian fields, with no alignment, into their positions. */
export function layout<const Name extends string>(
  fields: readonly (readonly [Name, keyof typeof WIDTH_BYTES])[],
): Layout<Name> {
  const at = {} as Record<Name, number>;
  let sizeBytes = 0;
  for (const [name, type] of fields) {
    at[name] = sizeBytes;
    sizeBytes += WIDTH_BYTES[type];
  }
  return { at, sizeBytes };
}

/** Offsets and times stay under 2^53, so they are numbers: a BigInt would cost an allocation per field. */
export function getInt64(view: DataView, at: number): number {
  return view.getInt32(at) * TWO_TO_32 + view.getUint32(at + 4);
}

export function setInt64(view: DataView, at: number, value: number): void {
  view.setInt32(at, Math.floor(value / TWO_TO_32));
  view.setInt32(at + 4, value | 0);
}
