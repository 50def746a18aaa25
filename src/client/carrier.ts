/** What takes one request to a server and brings its answer back: `fetch`, or something in its place. */
export type Carrier = (url: string, request: CarriedRequest) => Promise<Answer> | Answer;

/** Also a `RequestInit`. */
export interface CarriedRequest {
  readonly method: string;
  readonly headers: Readonly<Record<string, string>>;
  readonly body: string | Uint8Array | undefined;
  readonly signal: AbortSignal;
  /** A followed redirect could turn a send into a GET that succeeds. */
  readonly redirect: "manual";
}

/** The part of a `Response` that the client reads. */
export interface Answer extends Pick<Response, "ok" | "status" | "arrayBuffer" | "text"> {
  readonly headers: Pick<Headers, "get">;
}

export function answerOf(status: number, get: Headers["get"], pieces: readonly Uint8Array[]): Answer {
  // Not `Buffer.concat`, whose result may share its memory with other buffers.
  const body = Buffer.allocUnsafeSlow(pieces.reduce((sum, piece) => sum + piece.length, 0));
  let at = 0;
  for (const piece of pieces) {
    body.set(piece, at);
    at += piece.length;
  }
  return {
    status,
    ok: status >= 200 && status < 300,
    headers: { get },
    arrayBuffer: async () => body.buffer,
    text: async () => new TextDecoder().decode(body),
  };
}
