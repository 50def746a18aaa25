/** Request bodies that come with a `Content-Encoding`. */
import { Buffer, isUtf8 } from "node:buffer";
import { brotliDecompressSync, gunzipSync, inflateSync, zstdDecompressSync } from "node:zlib";
import { FRAME_MAGIC } from "../client/frame.ts";
import { BrokerError, messageOf, quote } from "../runtime/errors.ts";

type Decoder = (bytes: Uint8Array, options: { maxOutputLength: number; info?: true }) => Uint8Array;

const DECODERS: ReadonlyMap<string, Decoder> = new Map([
  ["gzip", gunzipSync],
  ["x-gzip", gunzipSync],
  ["deflate", inflateSync],
  ["br", wholeOnly(brotliDecompressSync)],
  ["zstd", wholeOnly(zstdDecompressSync)],
]);

/** In lower case. Undefined if the body is not encoded. */
export function encodingOf(request: Request): string | undefined {
  const encoding = request.headers.get("content-encoding")?.toLowerCase();
  return encoding && encoding !== "identity" ? encoding : undefined;
}

/** Undefined if the result would pass the limit, at which decoding stops. */
export function decodeBody(request: Request, bytes: Uint8Array, limitBytes: number): Uint8Array | undefined {
  const encoding = encodingOf(request);
  if (encoding === undefined) return bytes;
  const decode = DECODERS.get(encoding);
  try {
    if (!decode) throw new Error("that is not one encoding of gzip, deflate, br and zstd");
    return decode(bytes, { maxOutputLength: limitBytes });
  } catch (cause) {
    if ((cause as { code?: unknown }).code === "ERR_BUFFER_TOO_LARGE") return undefined;
    // Some clients label a plain body, as with `Content-Encoding: UTF-8`. Compressed bytes are hardly ever text.
    if (isUtf8(bytes) || startsAsFrame(bytes)) return bytes;
    throw new BrokerError("invalid_request", {
      problem: `The body cannot be decoded as Content-Encoding ${quote(encoding)} (${messageOf(cause)})`,
      remedy: "send it whole and encoded as the header says, or plain and without the header",
      cause,
    });
  }
}

/** Deno gives what it can of a stream that is cut short. Such a stream shows itself by consuming a byte added to it. */
function wholeOnly(decode: Decoder): Decoder {
  return (bytes, options) => {
    const result: unknown = decode(Buffer.concat([bytes, new Uint8Array(1)]), { ...options, info: true });
    const { buffer, engine } = result as { buffer: Uint8Array; engine: { bytesWritten: number } };
    if (engine.bytesWritten !== bytes.length) throw new Error("it is not one whole stream");
    return buffer;
  };
}

function startsAsFrame(bytes: Uint8Array): boolean {
  return bytes.length >= 4 && new DataView(bytes.buffer, bytes.byteOffset).getUint32(0) === FRAME_MAGIC;
}
