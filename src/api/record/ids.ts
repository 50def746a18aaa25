/** A message id is 32 hex digits: 4 of shard, 12 of the epoch's random tag, and 16 of log offset. */
export const ID_DIGITS = 32;
export const ID_PREFIX_DIGITS = 16;
const SHARD_DIGITS = 4;
const EPOCH_TAG_BYTES = 6;
const LOW_SPAN = 0x10000;

const HEX_PAIRS = Array.from({ length: 256 }, (_, byte) => byte.toString(16).toUpperCase().padStart(2, "0"));

export function randomEpochTag(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(EPOCH_TAG_BYTES)), (byte) => HEX_PAIRS[byte]).join(
    "",
  );
}

/** The log offset that an id ends in. Ids that others chose give a number that means nothing. */
export function offsetInId(id: string): number | undefined {
  const offset = /^[0-9A-F]{32,56}$/.test(id) ? Number.parseInt(id.slice(-16), 16) : Number.NaN;
  return Number.isSafeInteger(offset) ? offset : undefined;
}

/** Makes the ids of one epoch. */
export class IdSource {
  readonly prefix: string;
  #high = -1;
  #highDigits = "";

  constructor(shard: number, epochTag: string) {
    this.prefix = shard.toString(16).toUpperCase().padStart(SHARD_DIGITS, "0") + epochTag;
  }

  static withPrefix(prefix: string): IdSource {
    return new IdSource(Number.parseInt(prefix.slice(0, SHARD_DIGITS), 16), prefix.slice(SHARD_DIGITS));
  }

  idAt(logOffset: number): string {
    const high = Math.floor(logOffset / LOW_SPAN);
    // Neighbours share all but four digits, and formatting a number is the dearest part of a send.
    if (high !== this.#high) {
      this.#high = high;
      this.#highDigits = this.prefix + high.toString(16).toUpperCase().padStart(12, "0");
    }
    const low = logOffset - high * LOW_SPAN;
    return this.#highDigits + HEX_PAIRS[low >> 8] + HEX_PAIRS[low & 0xff];
  }
}
