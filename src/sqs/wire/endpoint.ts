/** Takes one HTTP request through the checks, its action and the encoding of the answer. */
import { randomUUID } from "node:crypto";
import type { AccessKey } from "../../access/key-file.ts";
import { tooLarge } from "../../api/limits.ts";
import { systemClock } from "../../runtime/clock.ts";
import { hasCode, messageOf } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import { PeerBudget, Share } from "../../runtime/peer-budget.ts";
import { MIB } from "../../runtime/units.ts";
import { answerAcrossOrigins } from "../../transport/cors.ts";
import { SMALL_ANSWER_BYTES, streamOf } from "../../transport/feed.ts";
import { addressOf, type Fetch } from "../../transport/listen.ts";
import { BodyBudget, type BodyLimit, BodyReader } from "../../transport/request-body.ts";
import { RequestCounts } from "../../transport/request-counts.ts";
import type { Call } from "../call.ts";
import { SqsError, type SqsErrorName, sqsErrorOf } from "../errors.ts";
import type { BrowserGuard } from "./browsers.ts";
import { Envelope } from "./envelope.ts";
import { type CallServices, ServedCall } from "./served-call.ts";
import { type ActionName, type InputOf, SHAPES } from "./shapes.ts";

const log = logger("sqs");

/** Messages may be 1 MiB in all, and JSON may spell a byte as six. */
export const LARGEST_REQUEST_BYTES = 8 * MIB;
/** For the bodies of the requests under way, and again for the answers that clients have yet to read. */
const BUDGET_BYTES = 128 * MIB;
const UTF8_BYTES_PER_UNIT = 3;

const BODY_LIMIT: BodyLimit = {
  limitBytes: LARGEST_REQUEST_BYTES,
  tooLarge: () => tooLarge("The request", LARGEST_REQUEST_BYTES, "send at most 1 MiB of messages at a time"),
  // SQS has no compression, and a signature is of the bytes as they came.
  staysEncoded: () => true,
};

const REFUSALS: ReadonlySet<SqsErrorName> = new Set([
  "MissingAuthenticationToken",
  "IncompleteSignature",
  "InvalidClientTokenId",
  "SignatureDoesNotMatch",
  "AccessDenied",
]);

export interface EndpointParts extends CallServices {
  readonly browsers: BrowserGuard;
  /** What queue URLs start with, for a request to this `Host`. */
  originOf(host: string): string;
  run(action: ActionName, input: InputOf<ActionName>, call: Call): Promise<object>;
}

const encoder = new TextEncoder();

export class Endpoint {
  readonly counts: RequestCounts = new RequestCounts();
  readonly #parts: EndpointParts;
  readonly #bodies = new BodyBudget(BUDGET_BYTES, systemClock);
  readonly #unread = new PeerBudget(BUDGET_BYTES, systemClock);

  constructor(parts: EndpointParts) {
    this.#parts = parts;
    for (const action of Object.keys(SHAPES)) this.counts.of(action);
  }

  readonly fetch: Fetch = (request, server) => {
    const envelope = new Envelope(request);
    const origin = this.#parts.browsers.allowedOrigin(envelope);
    return origin === undefined
      ? this.#answer(request, server, envelope)
      : answerAcrossOrigins(request, origin, () => this.#answer(request, server, envelope));
  };

  async #answer(request: Request, server: object, envelope: Envelope): Promise<Response> {
    const parts = this.#parts;
    const requestId = randomUUID();
    const reader = new BodyReader(this.#bodies);
    let key: AccessKey | undefined;
    let action: ActionName | undefined;
    let call: ServedCall | undefined;
    try {
      parts.browsers.check(envelope);
      const claimant = parts.gate.admit(envelope);
      const body = await reader.read(request, BODY_LIMIT).catch(refuseBody);
      key = parts.gate.verify(claimant, envelope, body);
      const origin = parts.originOf(envelope.host);
      const decoded = envelope.decode(body, origin);
      action = decoded.action;
      this.counts.of(action).requests++;
      call = new ServedCall(parts, {
        request,
        server,
        envelope,
        action,
        origin,
        region: claimant.region,
        key,
      });
      return this.#success(envelope, action, await parts.run(action, decoded.input, call), requestId);
    } catch (error) {
      if (action === "ReceiveMessage" && call?.wasInterruptedBy(error))
        return this.#success(envelope, action, {}, requestId);
      const failure = sqsErrorOf(error);
      if (action) this.counts.of(action).noteError(failure);
      else this.counts.noteUnrouted(failure);
      const operation = action ?? "an SQS request";
      if (REFUSALS.has(failure.errorName))
        parts.audit.refused(
          { credential: key?.label, address: addressOf(request, server) },
          operation,
          failure.message,
        );
      else if (failure.errorName === "InternalFailure")
        log.error("Failed to answer {operation}: {reason}", {
          operation,
          reason: messageOf(failure.cause ?? failure),
          error,
        });
      return failureResponse(envelope, failure, requestId);
    } finally {
      call?.[Symbol.dispose]();
      reader.release();
    }
  }

  #success(envelope: Envelope, action: ActionName, output: object, requestId: string): Response {
    const { contentType, result } = envelope.encoder();
    const text = result(action, output, requestId);
    const headers = { "content-type": contentType, "x-amzn-RequestId": requestId };
    if (text.length * UTF8_BYTES_PER_UNIT <= SMALL_ANSWER_BYTES) return new Response(text, { headers });
    const bytes = encoder.encode(text);
    if (bytes.length <= SMALL_ANSWER_BYTES) return new Response(bytes, { headers });
    // The messages are leased already, so the answer cannot be refused. Clients that stall are cut off instead.
    const share = new Share();
    this.#unread.force(share, bytes.length);
    return new Response(streamOf(bytes, this.#unread, share), {
      headers: { ...headers, "content-length": String(bytes.length) },
    });
  }
}

function refuseBody(cause: unknown): never {
  if (hasCode(cause, "too_large")) throw new SqsError("RequestEntityTooLarge", messageOf(cause));
  throw hasCode(cause, "invalid_request") ? new SqsError("RequestTimeout", messageOf(cause)) : cause;
}

function failureResponse(envelope: Envelope, failure: SqsError, requestId: string): Response {
  const { contentType, error } = envelope.encoder(failure);
  const headers = {
    "content-type": contentType,
    "x-amzn-RequestId": requestId,
    ...(envelope.isJson && {
      "x-amzn-query-error": `${failure.code};${failure.isSenderFault ? "Sender" : "Receiver"}`,
    }),
  };
  return new Response(error(failure, requestId), { status: failure.status, headers });
}
