/** Request bodies that come with a `Content-Encoding`. */
import { Buffer, isUtf8 } from "node:buffer";
import type { Transform } from "node:stream";
import * as zlib from "node:zlib";
import { FRAME_MAGIC } from "../client/frame.ts";
import { BrokerError, messageOf, quote } from "../runtime/errors.ts";
import { KIB } from "../runtime/units.ts";

type Decoder = Transform & zlib.Zlib;

const CHUNKS = { chunkSize: 64 * KIB };

/** Each is looked up on use, so that this module loads on a runtime that lacks one. */
const DECODERS: ReadonlyMap<string, () => Decoder> = new Map([
  ["gzip", () => zlib.createGunzip(CHUNKS)],
  ["x-gzip", () => zlib.createGunzip(CHUNKS)],
  ["deflate", () => zlib.createInflate(CHUNKS)],
  ["br", () => zlib.createBrotliDecompress(CHUNKS)],
  ["zstd", () => zlib.createZstdDecompress(CHUNKS)],
]);
/** Deno gives what it can of these when they are cut short. Such a stream shows itself by consuming a byte added to it. */
const ENDS_UNCHECKED: ReadonlySet<string> = new Set(["br", "zstd"]);

/** In lower case. Undefined if the body is not encoded. */
export function encodingOf(request: Request): string | undefined {
  const encoding = request.headers.get("content-encoding")?.toLowerCase();
  return encoding && encoding !== "identity" ? encoding : undefined;
}

/** `admit` is told of each piece before it is kept, and stops the decoding by throwing a `BrokerError`. */
export async function decodeBody(
  encoding: string,
  bytes: Uint8Array,
  admit: (pieceBytes: number, totalBytes: number) => void,
): Promise<Uint8Array> {
  try {
    const decoder = DECODERS.get(encoding)?.();
    if (!decoder) throw new Error("that is not one encoding of gzip, deflate, br and zstd");
    const checksEnd = ENDS_UNCHECKED.has(encoding);
    decoder.end(checksEnd ? Buffer.concat([bytes, new Uint8Array(1)]) : bytes);
    const pieces: Uint8Array[] = [];
    let totalBytes = 0;
    for await (const piece of decoder) {
      totalBytes += piece.length;
      admit(piece.length, totalBytes);
      pieces.push(piece);
    }
    if (checksEnd && decoder.bytesWritten !== bytes.length) throw new Error("it is not one whole stream");
    return Buffer.concat(pieces);
  } catch (cause) {
    if (cause instanceof BrokerError) throw cause;
    // Some clients label a plain body, as with `Content-Encoding: UTF-8`. Compressed bytes are hardly ever text.
    if (isUtf8(bytes) || startsAsFrame(bytes)) return bytes;
    throw new BrokerError("invalid_request", {
      problem: `The body cannot be decoded as Content-Encoding ${quote(encoding)} (${messageOf(cause)})`,
      remedy: "send it whole and encoded as the header says, or plain and without the header",
      cause,
    });
  }
}

function startsAsFrame(bytes: Uint8Array): boolean {
  return bytes.length >= 4 && new DataView(bytes.buffer, bytes.byteOffset).getUint32(0) === FRAME_MAGIC;
}
