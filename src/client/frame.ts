/**
 * The binary encoding of many messages, described in docs/http.md. Bodies travel as they are. All else is in one
 * JSON head, since one call of the runtime's parser is faster than any loop over fields.
 */
import { BrokerError } from "../runtime/errors.ts";

export const FRAME_TYPE = "application/vnd.keelmq.frame";

/** "KMQ", then the version. */
export const FRAME_MAGIC = 0x4b4d5101;
const PREFIX = { magic: 0, count: 4, headBytes: 8, sizeBytes: 12 } as const;
const ENTRY = { fields: 0, bodyBytes: 4, sizeBytes: 8 } as const;
const UTF8_BYTES_PER_UNIT = 3;

export const NO_FIELDS = "{}";

const encoder = new TextEncoder();
const decoder = new TextDecoder();

/** What a message takes in a frame beside its body. */
export const ENTRY_BYTES: number = ENTRY.sizeBytes;

export class FrameWriter {
  count = 0;
  bodyBytes = 0;
  #bytes: Uint8Array<ArrayBuffer>;
  #view: DataView;
  #end: number = PREFIX.sizeBytes;
  /** Each distinct set of fields is written once. */
  readonly #fields = new Map<string, number>();
  #lastFields = "";
  #lastIndex = 0;
  #fieldsLength = 0;

  constructor(expectedBytes = 0) {
    this.#bytes = new Uint8Array(expectedBytes + 512);
    this.#view = new DataView(this.#bytes.buffer);
  }

  /** Of its messages so far, and of their fields at most. */
  get sizeBytes(): number {
    return this.#end + UTF8_BYTES_PER_UNIT * this.#fieldsLength;
  }

  /** Copies the body, and gives its size. One over `limitBytes` is not added. */
  add(body: string | Uint8Array, fieldsJson: string, limitBytes = Number.POSITIVE_INFINITY): number {
    if (body.length > limitBytes) return body.length;
    const bodyBytes = this.#put(body, this.#end + ENTRY.sizeBytes);
    if (bodyBytes > limitBytes) return bodyBytes;
    if (fieldsJson !== this.#lastFields) {
      this.#lastFields = fieldsJson;
      this.#lastIndex = this.#fields.get(fieldsJson) ?? this.#fields.size;
      this.#fields.set(fieldsJson, this.#lastIndex);
      this.#fieldsLength += fieldsJson.length;
    }
    this.#view.setUint32(this.#end + ENTRY.fields, this.#lastIndex);
    this.#view.setUint32(this.#end + ENTRY.bodyBytes, bodyBytes);
    this.#end += ENTRY.sizeBytes + bodyBytes;
    this.count++;
    this.bodyBytes += bodyBytes;
    return bodyBytes;
  }

  /** If `addSome` throws, what it added is taken back. */
  allOrNone(addSome: () => void): void {
    const before = [this.count, this.bodyBytes, this.#end, this.#fields.size] as const;
    try {
      addSome();
    } catch (error) {
      [this.count, this.bodyBytes, this.#end] = before;
      for (const [fields, index] of this.#fields) if (index >= before[3]) this.#fields.delete(fields);
      this.#lastFields = "";
      throw error;
    }
  }

  finish(head?: object): Uint8Array<ArrayBuffer> {
    const members = JSON.stringify(head ?? {}).slice(1);
    const rest = members === "}" ? members : `,${members}`;
    const headBytes = this.#put(`{"fields":[${[...this.#fields.keys()].join()}]${rest}`, this.#end);
    this.#view.setUint32(PREFIX.magic, FRAME_MAGIC);
    this.#view.setUint32(PREFIX.count, this.count);
    this.#view.setUint32(PREFIX.headBytes, headBytes);
    return this.#bytes.subarray(0, this.#end + headBytes);
  }

  #put(content: string | Uint8Array, at: number): number {
    if (at + content.length > this.#bytes.length) this.#grow(at + content.length);
    if (typeof content !== "string") {
      this.#bytes.set(content, at);
      return content.length;
    }
    // A plain view is much cheaper to make than a `subarray`.
    const { read, written } = encoder.encodeInto(content, new Uint8Array(this.#view.buffer, at));
    if (read === content.length) return written;
    this.#grow(at + content.length * UTF8_BYTES_PER_UNIT);
    return this.#put(content, at);
  }

  #grow(leastBytes: number): void {
    const larger = new Uint8Array(Math.max(leastBytes, 2 * this.#bytes.length));
    larger.set(this.#bytes.subarray(0, this.#end));
    this.#bytes = larger;
    this.#view = new DataView(larger.buffer);
  }
}

/** A frame whose structure has been checked. What its head says is for the caller to judge. */
export class Frame<Head = unknown, Fields = unknown> {
  readonly count: number;
  readonly head: Head & { readonly fields: readonly Fields[] };
  readonly #buffer: ArrayBufferLike;
  readonly #byteOffset: number;
  readonly #view: DataView;
  readonly #starts: Uint32Array;

  constructor(bytes: Uint8Array, parse = (json: Uint8Array): unknown => JSON.parse(decoder.decode(json))) {
    const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    if (bytes.length < PREFIX.sizeBytes || view.getUint32(PREFIX.magic) !== FRAME_MAGIC) {
      throw malformed("it does not start with KMQ, version 1 and two lengths");
    }
    const count = view.getUint32(PREFIX.count);
    const headAt = bytes.length - view.getUint32(PREFIX.headBytes);
    if (PREFIX.sizeBytes + count * ENTRY.sizeBytes > headAt) throw malformed("it is shorter than it says");
    this.#starts = new Uint32Array(count);
    let at: number = PREFIX.sizeBytes;
    let lastFields = -1;
    for (let index = 0; index < count; index++) {
      if (at + ENTRY.sizeBytes > headAt) throw malformed("it is shorter than it says");
      this.#starts[index] = at;
      lastFields = Math.max(lastFields, view.getUint32(at + ENTRY.fields));
      at += ENTRY.sizeBytes + view.getUint32(at + ENTRY.bodyBytes);
    }
    if (at !== headAt) throw malformed("its lengths do not add up to its size");
    this.head = parse(bytes.subarray(headAt)) as typeof this.head;
    if (!Array.isArray(this.head?.fields) || lastFields >= this.head.fields.length) {
      throw malformed("its head lacks the fields of a message");
    }
    this.count = count;
    this.#buffer = bytes.buffer;
    this.#byteOffset = bytes.byteOffset;
    this.#view = view;
  }

  fieldsIndex(index: number): number {
    return this.#view.getUint32((this.#starts[index] as number) + ENTRY.fields);
  }

  fields(index: number): Fields {
    return this.head.fields[this.fieldsIndex(index)] as Fields;
  }

  bodyBytes(index: number): number {
    return this.#view.getUint32((this.#starts[index] as number) + ENTRY.bodyBytes);
  }

  body(index: number): Uint8Array {
    const at = this.#byteOffset + (this.#starts[index] as number) + ENTRY.sizeBytes;
    return new Uint8Array(this.#buffer, at, this.bodyBytes(index));
  }

  /** A frame of some of its messages. */
  part(start: number, end: number): Uint8Array {
    const part = new FrameWriter();
    for (let index = start; index < end; index++)
      part.add(this.body(index), JSON.stringify(this.fields(index)));
    return part.finish();
  }
}

function malformed(reason: string): BrokerError {
  return new BrokerError("invalid_request", {
    problem: `The body is not a whole ${FRAME_TYPE}: ${reason}`,
    remedy: "send it again, or send JSON under another content type",
  });
}

/** A frame of one body. */
export function frameOf(body: Uint8Array, head: object): ReturnType<FrameWriter["finish"]> {
  const frame = new FrameWriter(body.length);
  frame.add(body, NO_FIELDS);
  return frame.finish(head);
}
