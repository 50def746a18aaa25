/** A message's body, as something to read or to save. */
import type { Message } from "../client/index.ts";
import { legible } from "./format.ts";

/** Past this depth, lines are indented no further, so that the text grows only in step with the JSON. */
const DEEPEST_INDENT = 16;
/** A string, an empty object or array, one mark, or space. */
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|[[{]\s*[\]}]|[[\]{},:]|\s+/g;
/** Only kinds of file that open as data. A sender chooses the content type, and must not get a page or a program run. */
const EXTENSIONS: ReadonlyMap<string, string> = new Map([
  ["text/csv", "csv"],
  ["image/png", "png"],
  ["image/jpeg", "jpg"],
  ["application/pdf", "pdf"],
  ["application/gzip", "gz"],
  ["application/zip", "zip"],
]);

/** Undefined unless the bytes are UTF-8. */
function textOf(body: Uint8Array, bytes: number): string | undefined {
  try {
    // As a stream, a character cut in two at the end is no error.
    return new TextDecoder("utf-8", { fatal: true }).decode(body.subarray(0, bytes), {
      stream: body.length > bytes,
    });
  } catch {
    return undefined;
  }
}

function isJson(text: string): boolean {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

/** Changes only the space between tokens. Parsing it and writing it again would round long numbers. */
export function indented(text: string): string {
  if (!isJson(text)) return text;
  let depth = 0;
  const newLine = (): string => `\n${"  ".repeat(Math.min(depth, DEEPEST_INDENT))}`;
  return text.replace(JSON_TOKEN, (token) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if (token === "{" || token === "[" || token === ",") return token + newLine();
    if (token === "}" || token === "]") return newLine() + token;
    return token === ":" ? ": " : token.trim();
  });
}

/** The start of a body, as text if that is UTF-8, else in hexadecimal. */
export function startOf(body: Uint8Array, bytes: number, layOut: (text: string) => string = String): string {
  const text = textOf(body, bytes);
  if (text !== undefined) return legible(layOut(text));
  return Array.from(body.subarray(0, bytes), (byte) => byte.toString(16).padStart(2, "0")).join(" ");
}

export function fileNameOf({ id, body, contentType = "" }: Message): string {
  const text = textOf(body, body.length);
  const byContent = text === undefined ? "bin" : isJson(text) ? "json" : "txt";
  return `${id}.${EXTENSIONS.get(contentType.replace(/\s*;.*/s, "").toLowerCase()) ?? byContent}`;
}
