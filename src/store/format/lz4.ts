/** Decodes one LZ4 frame. Its checksums are passed over, since the record has its own. */
const MAGIC = 0x184d2204;
const FLAG = { versionMask: 0xc0, version: 0x40, blockChecksum: 0x10, contentSize: 0x08, dictionary: 0x01 };
/** The magic, two bytes of flags and the header's checksum. */
const SHORTEST_HEADER_BYTES = 7;
const STORED_BLOCK = 0x80000000;
const SHORTEST_MATCH = 4;
const LENGTH_GOES_ON = 15;

class Output {
  bytes: Uint8Array = new Uint8Array(0);
  length = 0;
  readonly #limit: number;

  constructor(limit: number) {
    this.#limit = limit;
  }

  append(bytes: Uint8Array): void {
    const at = this.#extend(bytes.length);
    this.bytes.set(bytes, at);
  }

  /** The copy may overlap its source, which is how a run is written. */
  repeat(distance: number, count: number): void {
    if (distance === 0 || distance > this.length) throw new RangeError("A match starts before the output");
    let at = this.#extend(count);
    const { bytes, length } = this;
    for (; at < length; at++) bytes[at] = bytes[at - distance] as number;
  }

  #extend(count: number): number {
    const at = this.length;
    this.length += count;
    if (this.length > this.#limit) throw new RangeError("The output is too long");
    if (this.length > this.bytes.length) {
      const grown = new Uint8Array(Math.min(this.#limit, 2 * this.length));
      grown.set(this.bytes);
      this.bytes = grown;
    }
    return at;
  }
}

/** Throws a `RangeError` if the frame is unsound, or holds more than `maxOutputLength`. */
export function lz4DecompressSync(frame: Uint8Array, options: { maxOutputLength: number }): Uint8Array {
  const input = Buffer.from(frame.buffer, frame.byteOffset, frame.length);
  const flags = input.readUInt8(4);
  if (input.readUInt32LE(0) !== MAGIC || (flags & (FLAG.versionMask | FLAG.dictionary)) !== FLAG.version)
    throw new RangeError("This is not an LZ4 frame");
  const output = new Output(options.maxOutputLength);
  let at = SHORTEST_HEADER_BYTES + (flags & FLAG.contentSize ? 8 : 0);
  for (let header = input.readUInt32LE(at); header !== 0; header = input.readUInt32LE(at)) {
    const end = at + 4 + (header % STORED_BLOCK);
    const block = input.subarray(at + 4, end);
    if (header >= STORED_BLOCK) output.append(block);
    else decodeBlock(block, output);
    at = end + (flags & FLAG.blockChecksum ? 4 : 0);
  }
  return output.bytes.subarray(0, output.length);
}

function decodeBlock(block: Buffer, output: Output): void {
  let at = 0;
  const lengthFrom = (nibble: number): number => {
    let length = nibble;
    for (let more = nibble === LENGTH_GOES_ON; more; at++) {
      length += block.readUInt8(at);
      more = block[at] === 0xff;
    }
    return length;
  };
  for (;;) {
    const token = block.readUInt8(at++);
    const literals = lengthFrom(token >> 4);
    output.append(block.subarray(at, at + literals));
    at += literals;
    if (at === block.length) return;
    const distance = block.readUInt16LE(at);
    at += 2;
    output.repeat(distance, lengthFrom(token & 0x0f) + SHORTEST_MATCH);
  }
}
