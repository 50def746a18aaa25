import { Buffer } from "node:buffer";
import { createReadStream } from "node:fs";
import process from "node:process";
import { LIMITS, tooLarge } from "../api/limits.ts";
import { messageOf, quote } from "../runtime/errors.ts";
import { MIB } from "../runtime/units.ts";
import { misuse } from "./misuse.ts";

const LINE_FEED = 0x0a;
const CARRIAGE_RETURN = 0x0d;
const BYTE_ORDER_MARK = "efbbbf";

export interface Line {
  /** From 1, counting the empty lines too, as an editor does. */
  readonly number: number;
  readonly bytes: Uint8Array;
}

/** `-` is standard input. */
export async function* chunksOf(file: string): AsyncGenerator<Uint8Array> {
  try {
    yield* file === "-" ? process.stdin : createReadStream(file, { highWaterMark: MIB });
  } catch (error) {
    throw misuse(`Cannot read ${quote(file)}: ${messageOf(error)}`, "give a file, or - for standard input");
  }
}

/** Yields the lines that each chunk completes, without their endings. Empty lines are left out. */
export async function* linesOf(
  chunks: AsyncIterable<Uint8Array>,
  longestBytes: number = LIMITS.bodyBytes,
): AsyncGenerator<Line[]> {
  let number = 1;
  let parts: Uint8Array[] = [];
  let partsBytes = 0;
  const finishLine = (lines: Line[]): void => {
    let bytes = Buffer.concat(parts);
    if (number === 1) bytes = withoutMark(bytes);
    if (bytes.at(-1) === CARRIAGE_RETURN) bytes = bytes.subarray(0, -1);
    if (bytes.length > 0) lines.push({ number, bytes });
    number++;
    parts = [];
    partsBytes = 0;
  };
  for await (const chunk of chunks) {
    const lines: Line[] = [];
    let start = 0;
    for (let end = chunk.indexOf(LINE_FEED); end !== -1; end = chunk.indexOf(LINE_FEED, start)) {
      parts.push(chunk.subarray(start, end));
      finishLine(lines);
      start = end + 1;
    }
    parts.push(chunk.subarray(start));
    partsBytes += chunk.length - start;
    yield lines;
    // The mark and a carriage return are not part of the body.
    if (partsBytes > longestBytes + 4) throw tooLarge(`Line ${number}`, longestBytes, "split it");
  }
  const last: Line[] = [];
  finishLine(last);
  // Where line feeds end the lines, a carriage return inside one is data.
  if (last[0]?.number === 1 && last[0].bytes.includes(CARRIAGE_RETURN)) {
    throw misuse("The input's lines end in carriage returns alone", "save it with LF or CRLF line ends");
  }
  yield last;
}

function withoutMark(firstLine: Buffer<ArrayBuffer>): Buffer<ArrayBuffer> {
  const head = firstLine.toString("hex", 0, 3);
  if (/^(fffe|feff)/.test(head)) {
    throw misuse(
      "The input starts with a UTF-16 byte-order mark, and its lines cannot be split as bytes",
      "save it as UTF-8",
    );
  }
  return head === BYTE_ORDER_MARK ? firstLine.subarray(3) : firstLine;
}
