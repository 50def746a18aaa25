/** RocketMQ's frame: a length, the header's form and length, a JSON or binary header, and a body. */
import { MIB } from "../../runtime/units.ts";

export const LARGEST_FRAME_BYTES: number = 16 * MIB;
/** Several times what the largest properties take, even with every byte escaped. */
const LARGEST_HEADER_BYTES = MIB;
const LENGTH_BYTES = 4;
const PREFIX_BYTES = 8;
const BINARY_FIXED_BYTES = 21;
/** The release that keelmq answers as: 5.3.3. */
export const PROTOCOL_VERSION = 479;
const LANGUAGES = "JAVA CPP DOTNET PYTHON DELPHI ERLANG RUBY OTHER HTTP GO PHP OMS RUST".split(" ");

export const FLAG = { reply: 1, oneWay: 2 } as const;

export type Fields = Readonly<Record<string, string>>;

export interface Frame {
  readonly code: number;
  readonly language: string;
  readonly version: number;
  readonly opaque: number;
  readonly flag: number;
  readonly isBinary: boolean;
  readonly fields: Fields;
  readonly body: Buffer;
  readonly sizeBytes: number;
}

export interface Reply {
  readonly code: number;
  readonly remark?: string;
  readonly fields?: Fields;
  readonly body?: readonly Uint8Array[];
}

/** The bytes are no frame, so nothing after them on the connection can be trusted. */
export class BadFrame extends Error {
  override readonly name = "BadFrame";
}

/** Cuts a stream into frames. It holds no more than twice what has arrived, whatever length is claimed. */
export class FrameReader {
  #partial: Buffer = Buffer.alloc(0);
  #filled = 0;

  /** Gives the frames that a chunk completes. They share its memory, so the caller must not reuse the chunk. */
  *read(chunk: Buffer): Generator<Frame> {
    let at = 0;
    while (at < chunk.length) {
      const whole = this.#filled === 0 && chunk.length - at >= LENGTH_BYTES && sizeAt(chunk, at);
      if (whole && at + whole <= chunk.length) {
        at += whole;
        yield decodeFrame(chunk, at - whole, at);
        continue;
      }
      const wanted = whole || (this.#filled < LENGTH_BYTES ? LENGTH_BYTES : sizeAt(this.#partial, 0));
      at += this.#keep(chunk, at, wanted);
      if (this.#filled < LENGTH_BYTES || this.#filled < sizeAt(this.#partial, 0)) continue;
      const bytes = this.#partial;
      this.#partial = Buffer.alloc(0);
      this.#filled = 0;
      yield decodeFrame(bytes, 0, wanted);
    }
  }

  #keep(chunk: Buffer, at: number, wanted: number): number {
    const count = Math.min(chunk.length - at, wanted - this.#filled);
    if (this.#filled + count > this.#partial.length) {
      const larger = Buffer.allocUnsafe(Math.min(wanted, 2 * (this.#filled + count)));
      this.#partial.copy(larger, 0, 0, this.#filled);
      this.#partial = larger;
    }
    this.#filled += chunk.copy(this.#partial, this.#filled, at, at + count);
    return count;
  }
}

function sizeAt(bytes: Buffer, at: number): number {
  const size = bytes.readUInt32BE(at) + LENGTH_BYTES;
  if (size > PREFIX_BYTES && size <= LARGEST_FRAME_BYTES) return size;
  const start = bytes.toString("latin1", at, at + LENGTH_BYTES);
  if (start === "PRI ") throw new BadFrame("it speaks gRPC, and the gRPC proxy is not supported");
  if (start.startsWith("\x16\x03")) throw new BadFrame("it speaks TLS, which is not supported on this port");
  throw new BadFrame(`it sent a frame of ${size} bytes`);
}

function decodeFrame(bytes: Buffer, from: number, to: number): Frame {
  const form = bytes[from + LENGTH_BYTES];
  const headerAt = from + PREFIX_BYTES;
  const headerBytes = bytes.readUInt32BE(from + LENGTH_BYTES) & 0xffffff;
  const bodyAt = headerAt + headerBytes;
  if (bodyAt > to || headerBytes > LARGEST_HEADER_BYTES || (form !== 0 && form !== 1))
    throw new BadFrame("it sent a header of an impossible length or form");
  const header =
    form === 1 ? binaryHeader(bytes.subarray(headerAt, bodyAt)) : jsonHeader(bytes, headerAt, bodyAt);
  const { code, language, version = 0, opaque = 0, flag = 0, extFields } = header;
  if ((code | 0) !== code || (opaque | 0) !== opaque || (flag | 0) !== flag || (version | 0) !== version)
    throw new BadFrame("it sent a header whose numbers are not integers");
  return {
    code,
    language: typeof language === "string" ? language : "OTHER",
    version,
    opaque,
    flag,
    isBinary: form === 1,
    fields: extFields ?? {},
    body: bytes.subarray(bodyAt, to),
    sizeBytes: to - from,
  };
}

type Header = Pick<Frame, "code"> & Partial<Frame> & { readonly extFields?: Record<string, string> | null };

function jsonHeader(bytes: Buffer, from: number, to: number): Header {
  try {
    const header = JSON.parse(bytes.toString("utf8", from, to));
    const fields = header.extFields ?? {};
    if (typeof fields !== "object") throw new TypeError();
    for (const name in fields) {
      const value = fields[name];
      if (typeof value === "string") continue;
      // Java reads a bare number or boolean as its text, and some clients count on that.
      if (value === null) delete fields[name];
      else if (typeof value === "object") throw new TypeError();
      else fields[name] = String(value);
    }
    return header;
  } catch {
    throw new BadFrame("it sent a header that is not the JSON of one");
  }
}

function binaryHeader(bytes: Buffer): Header {
  let at = 0;
  const skip = (count: number): number => {
    if (count < 0 || at + count > bytes.length)
      throw new BadFrame("it sent a binary header that is cut short");
    at += count;
    return at - count;
  };
  const short = (): number => bytes.readInt16BE(skip(2));
  const int = (): number => bytes.readInt32BE(skip(4));
  const text = (count: number): string => bytes.toString("utf8", skip(count), at);
  const [code, language, version] = [short(), LANGUAGES[bytes[skip(1)] as number] ?? "OTHER", short()];
  const [opaque, flag] = [int(), int()];
  skip(int());
  const extFields: Record<string, string> = {};
  for (const end = int() + at; at < end; ) extFields[text(short())] = text(int());
  return { code, language, version, opaque, flag, extFields };
}

/** Everything before the body. */
export function encodeHead(reply: Reply, opaque: number, flag: number, isBinary: boolean): Buffer {
  const head = isBinary ? binaryHead(reply, opaque, flag) : jsonHead(reply, opaque, flag);
  let size = head.length - LENGTH_BYTES;
  if (reply.body) for (const piece of reply.body) size += piece.length;
  head.writeInt32BE(size, 0);
  head.writeInt32BE((isBinary ? 1 << 24 : 0) | (head.length - PREFIX_BYTES), LENGTH_BYTES);
  return head;
}

function jsonHead({ code, remark, fields }: Reply, opaque: number, flag: number): Buffer {
  const header = {
    code,
    extFields: fields,
    flag,
    language: "JAVA",
    opaque,
    remark,
    version: PROTOCOL_VERSION,
  };
  return Buffer.from(" ".repeat(PREFIX_BYTES) + JSON.stringify(header));
}

function binaryHead({ code, remark = "", fields = {} }: Reply, opaque: number, flag: number): Buffer {
  let fieldBytes = 0;
  for (const name in fields) fieldBytes += 6 + name.length + Buffer.byteLength(fields[name] as string);
  const remarkBytes = Buffer.byteLength(remark);
  const head = Buffer.allocUnsafe(PREFIX_BYTES + BINARY_FIXED_BYTES + remarkBytes + fieldBytes);
  let at = head.writeInt16BE(code, PREFIX_BYTES);
  head[at] = 0;
  at = head.writeInt32BE(flag, head.writeInt32BE(opaque, head.writeInt16BE(PROTOCOL_VERSION, at + 1)));
  at = head.writeInt32BE(remarkBytes, at);
  if (remarkBytes > 0) at += head.write(remark, at);
  at = head.writeInt32BE(fieldBytes, at);
  for (const name in fields) {
    at = head.writeInt16BE(name.length, at);
    at += head.write(name, at);
    const valueBytes = head.write(fields[name] as string, at + 4);
    at = head.writeInt32BE(valueBytes, at) + valueBytes;
  }
  return head;
}
