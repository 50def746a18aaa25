/** Where a record's fields lie, for the store and for a client that reads records. docs/disk-format.md has the table. */
import { assert } from "../../runtime/errors.ts";
import { ID_DIGITS } from "./ids.ts";
import { layout } from "./layout.ts";
import { NAME_END, PROPERTY, VALUE_END } from "./properties.ts";

/** The body, the topic and the properties follow. Each IPv6 host moves what comes after it by 12 bytes. */
export const HEADER = layout([
  ["totalBytes", "i32"],
  ["magic", "i32"],
  ["bodyChecksum", "i32"],
  ["queueId", "i32"],
  ["flag", "i32"],
  ["queueOffset", "i64"],
  ["logOffset", "i64"],
  ["sysFlag", "i32"],
  ["bornAt", "i64"],
  ["bornHost", "ipv4Host"],
  ["storedAt", "i64"],
  ["storeHost", "ipv4Host"],
  ["reconsumeTimes", "i32"],
  ["preparedOffset", "i64"],
  ["bodyBytes", "i32"],
]);
assert(HEADER.sizeBytes === 88, "the header's size is part of the disk format");

/** RocketMQ keeps a CRC-32 in a signed integer, and drops its top bit. */
export const CHECKSUM_MASK = 0x7fffffff;

/** A property with ten digits for a value, whose fixed width lets it be found from the record's end. */
export interface Trailer {
  readonly name: Uint8Array;
  readonly sizeBytes: number;
}

export const TRAILER_DIGITS = 10;

function trailer(name: string): Trailer {
  const bytes = new TextEncoder().encode(name + NAME_END);
  return { name: bytes, sizeBytes: bytes.length + TRAILER_DIGITS + VALUE_END.length };
}

/** Ends every record that keelmq writes. */
export const CHECKSUM_TRAILER: Trailer = trailer(PROPERTY.checksum);
/** Comes just before the checksum, in the first record of a batch. */
export const BATCH_TRAILER: Trailer = trailer(PROPERTY.batchBytes);

export const ID_NAME: string = PROPERTY.id + NAME_END;
export const ID_PROPERTY_BYTES: number = ID_NAME.length + ID_DIGITS + VALUE_END.length;
/** The length of a record's properties when it has only the two that every record gets. */
export const BARE_PROPERTIES_BYTES: number = ID_PROPERTY_BYTES + CHECKSUM_TRAILER.sizeBytes;

export const ASCII_ZERO = 0x30;
export const NAME_END_BYTE: number = NAME_END.charCodeAt(0);
export const VALUE_END_BYTE: number = VALUE_END.charCodeAt(0);

/** The value of a trailer that ends at `end`, if one does. Its digits run from the least significant, as RocketMQ's do. */
export function readTrailer(
  bytes: Uint8Array,
  end: number,
  { name, sizeBytes }: Trailer,
): number | undefined {
  const from = end - sizeBytes;
  if (bytes[end - 1] !== VALUE_END_BYTE) return undefined;
  for (let index = 0; index < name.length; index++) if (bytes[from + index] !== name[index]) return undefined;
  let value = 0;
  for (let index = TRAILER_DIGITS - 1; index >= 0; index--) {
    const digit = (bytes[from + name.length + index] as number) - ASCII_ZERO;
    if (digit < 0 || digit > 9) return undefined;
    value = value * 10 + digit;
  }
  return value;
}

export function writeTrailer(
  bytes: Uint8Array,
  at: number,
  { name, sizeBytes }: Trailer,
  value: number,
): number {
  const digitsAt = copyShort(bytes, at, name);
  for (let index = 0, rest = value | 0; index < TRAILER_DIGITS; index++) {
    const tens = (rest / 10) | 0;
    bytes[digitsAt + index] = ASCII_ZERO + rest - tens * 10;
    rest = tens;
  }
  bytes[at + sizeBytes - 1] = VALUE_END_BYTE;
  return at + sizeBytes;
}

/** For a few bytes, a loop beats the call to `set`. */
export function copyShort(into: Uint8Array, at: number, source: Uint8Array): number {
  for (let index = 0; index < source.length; index++) into[at + index] = source[index] as number;
  return at + source.length;
}
