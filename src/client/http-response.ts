/** Reads one HTTP/1.1 response from the pieces in which it arrives (RFC 9112). */
import { type Answer, answerOf } from "./carrier.ts";

const LONGEST_HEAD_BYTES = 65_536;
const STATUS_LINE = /^HTTP\/1\.([01]) (\d{3})\b/;
const CHUNK_SIZE_LINE = /^[\da-f]{1,8}(?=$|[ \t;])/i;

/** What the next bytes are. */
type Part = "head" | "body" | "chunk size" | "chunk" | "chunk end" | "trailer" | "nothing";

export class ResponseReader {
  /** Whether the connection can take another request, once this response is whole. */
  keepsAlive = false;
  hasBegun = false;
  #part: Part = "head";
  /** The start of a head or a line whose end has yet to come. */
  #unfinished: Buffer | undefined;
  #status = 0;
  #header: Headers["get"] = () => null;
  /** Of the body or the chunk. Infinite for a body that ends with the connection. */
  #leftBytes = 0;
  readonly #body: Uint8Array[] = [];

  /** Gives the answer once it is whole. Throws if the bytes are not HTTP. */
  read(piece: Buffer): Answer | undefined {
    this.hasBegun = true;
    const bytes = this.#unfinished ? Buffer.concat([this.#unfinished, piece]) : piece;
    this.#unfinished = undefined;
    let at = 0;
    while (this.#part !== "nothing") {
      if (at === bytes.length) return undefined;
      at =
        this.#part === "body" || this.#part === "chunk"
          ? this.#readContent(bytes, at)
          : this.#readText(bytes, at);
    }
    // Bytes that nobody asked for would be taken for the next response.
    this.keepsAlive &&= at === bytes.length;
    return this.#answer();
  }

  /** For when the server has ended the connection. Undefined if that cut the response short. */
  finish(): Answer | undefined {
    return this.#leftBytes === Number.POSITIVE_INFINITY ? this.#answer() : undefined;
  }

  #readContent(bytes: Buffer, at: number): number {
    const end = Math.min(bytes.length, at + this.#leftBytes);
    this.#body.push(bytes.subarray(at, end));
    this.#leftBytes -= end - at;
    if (this.#leftBytes === 0) this.#part = this.#part === "body" ? "nothing" : "chunk end";
    return end;
  }

  #readText(bytes: Buffer, at: number): number {
    const ending = this.#part === "head" ? "\r\n\r\n" : "\r\n";
    const end = bytes.indexOf(ending, at, "latin1");
    if (end === -1) {
      if (bytes.length - at > LONGEST_HEAD_BYTES) throw notHttp();
      this.#unfinished = bytes.subarray(at);
      return bytes.length;
    }
    const text = bytes.toString("latin1", at, end);
    if (this.#part === "head") this.#takeHead(text);
    else if (this.#part === "chunk size") {
      this.#leftBytes = Number.parseInt(CHUNK_SIZE_LINE.exec(text)?.[0] ?? "", 16);
      if (Number.isNaN(this.#leftBytes)) throw notHttp();
      this.#part = this.#leftBytes > 0 ? "chunk" : "trailer";
    } else if (text === "") this.#part = this.#part === "trailer" ? "nothing" : "chunk size";
    else if (this.#part === "chunk end") throw notHttp();
    return end + ending.length;
  }

  #takeHead(head: string): void {
    const [, minorVersion, status] = STATUS_LINE.exec(head) ?? [];
    if (status === undefined) throw notHttp();
    this.#status = Number(status);
    // An interim response, such as 100 Continue, comes before the real one.
    if (this.#status < 200) return;
    const header = headersIn(`${head}\r\n`);
    this.#header = header;
    this.keepsAlive = minorVersion === "1" && !/\bclose\b/i.test(header("connection") ?? "");
    const hasBody = this.#status !== 204 && this.#status !== 304;
    if (hasBody && /\bchunked$/i.test(header("transfer-encoding") ?? "")) {
      this.#part = "chunk size";
      return;
    }
    const length = hasBody ? header("content-length") : "0";
    if (length !== null && !/^\d{1,15}$/.test(length)) throw notHttp();
    this.#leftBytes = length === null ? Number.POSITIVE_INFINITY : Number(length);
    this.#part = this.#leftBytes > 0 ? "body" : "nothing";
  }

  #answer(): Answer {
    return answerOf(this.#status, this.#header, this.#body);
  }
}

/** Gives the first value of a header whose name is in lower case. Few are ever asked for, so none is parsed ahead. */
function headersIn(head: string): (name: string) => string | null {
  const lowerCase = head.toLowerCase();
  return (name) => {
    const at = lowerCase.indexOf(`\r\n${name}:`);
    return at === -1 ? null : head.slice(at + name.length + 3, head.indexOf("\r\n", at + 2)).trim();
  };
}

function notHttp(): Error {
  return new Error("the answer is not HTTP/1.1");
}
