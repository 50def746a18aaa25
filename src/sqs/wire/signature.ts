/** AWS's Signature Version 4, in the `Authorization` header or in a presigned URL. */
import { Buffer } from "node:buffer";
import { createHmac, hash, timingSafeEqual } from "node:crypto";
import { SqsError } from "../errors.ts";
import type { Envelope } from "./envelope.ts";
import type { Parameter } from "./query.ts";

const ALGORITHM = "AWS4-HMAC-SHA256";
const MOST_SKEW_MS = 15 * 60_000;
const LONGEST_EXPIRY_SECONDS = 7 * 86_400;
/** A key signs in one scope for each day and region. */
const MOST_CACHED_SCOPES = 32;

const CREDENTIAL = /^([^/]+)\/((\d{8})\/([^/]*)\/([^/]+)\/aws4_request)$/;
const HEADER_NAMES = /^[a-z\d!#$%&'*+.^_`|~-]+(;[a-z\d!#$%&'*+.^_`|~-]+)*$/;
const TIME = /^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)Z$/;
const SIGNATURE = /^[\da-f]{64}$/;

/** The parts of a signature, as the request gives them. */
export interface Presented {
  readonly algorithm: string | undefined;
  readonly credential: string | undefined;
  readonly signedHeaders: string | undefined;
  readonly signature: string | undefined;
  readonly time: string | undefined;
  /** Only a presigned URL has it. */
  readonly expires?: string;
}

export interface Credential {
  readonly keyId: string;
  /** All but the key's id. */
  readonly scope: string;
  readonly date: string;
  readonly region: string;
  readonly service: string;
}

/** A signature that is whole and current. Whether it is right depends on the body. */
export interface Claim {
  readonly credential: Credential;
  readonly time: string;
  readonly signedHeaders: string;
  readonly signature: string;
}

/** Undefined if the request is not signed. */
export function presentedBy({ headers, parameters }: Envelope): Presented | undefined {
  const header = headers.get("authorization");
  if (header !== null) {
    return {
      algorithm: /^\S*/.exec(header)?.[0],
      credential: /[ ,]Credential=([^, ]*)/.exec(header)?.[1],
      signedHeaders: /[ ,]SignedHeaders=([^, ]*)/.exec(header)?.[1],
      signature: /[ ,]Signature=([^, ]*)/.exec(header)?.[1],
      time: headers.get("x-amz-date") ?? undefined,
    };
  }
  const inUrl = (name: string): string | undefined => parameters.find(([each]) => each === name)?.[1];
  const [credential, signature] = [inUrl("X-Amz-Credential"), inUrl("X-Amz-Signature")];
  if ((credential ?? signature) === undefined) return undefined;
  return {
    algorithm: inUrl("X-Amz-Algorithm"),
    credential,
    signedHeaders: inUrl("X-Amz-SignedHeaders"),
    signature,
    time: inUrl("X-Amz-Date"),
    expires: inUrl("X-Amz-Expires") ?? "",
  };
}

export function credentialIn({ credential = "" }: Presented): Credential | undefined {
  const [, keyId, scope = "", date = "", region = "", service = ""] = CREDENTIAL.exec(credential) ?? [];
  return keyId === undefined ? undefined : { keyId, scope, date, region, service };
}

/** Checks all that needs neither the secret nor the body. */
export function claimOf(
  presented: Presented,
  credential: Credential | undefined,
  envelope: Envelope,
  nowMs: number,
): Claim {
  const { algorithm, signedHeaders = "", signature, time = "" } = presented;
  if (algorithm !== ALGORITHM) throw incomplete(`the algorithm ${ALGORITHM}, which is the only one taken`);
  if (!credential) throw incomplete("a Credential like KEY/20260101/us-east-1/sqs/aws4_request");
  if (!HEADER_NAMES.test(signedHeaders)) throw incomplete("SignedHeaders like host;x-amz-date");
  if (!signature) throw incomplete("a Signature");
  checkTime(time, presented.expires, nowMs);
  if (!time.startsWith(credential.date))
    throw mismatch(
      "Date in Credential scope does not match YYYYMMDD from ISO-8601 version of date from HTTP.",
    );
  if (credential.service !== "sqs") throw mismatch("Credential should be scoped to correct service: 'sqs'.");
  const names = signedHeaders.split(";");
  if (!names.includes("host")) throw mismatch("'Host' must be a 'SignedHeader' in the AWS Authorization.");
  // Else whoever saw one request could repeat it as another action, such as a purge.
  if (envelope.isJson && !names.includes("x-amz-target"))
    throw mismatch("'X-Amz-Target' must be a 'SignedHeader' in the AWS Authorization.");
  return { credential, time, signedHeaders, signature };
}

function checkTime(time: string, expires: string | undefined, nowMs: number): void {
  const [, year, month, day, hour, minute, second] = TIME.exec(time) ?? [];
  const signedAtMs = year ? Date.parse(`${year}-${month}-${day}T${hour}:${minute}:${second}Z`) : Number.NaN;
  if (Number.isNaN(signedAtMs)) throw incomplete("an X-Amz-Date like 20260101T000000Z");
  if (expires !== undefined && !(/^\d+$/.test(expires) && Number(expires) <= LONGEST_EXPIRY_SECONDS))
    throw incomplete(`an X-Amz-Expires of at most ${LONGEST_EXPIRY_SECONDS} seconds`);
  const lifeMs = expires === undefined ? MOST_SKEW_MS : Number(expires) * 1000;
  // Some SDKs look for these words, and then correct their clock by the answer's `Date`.
  if (signedAtMs < nowMs - lifeMs) {
    const life = expires === undefined ? "15 min." : `${Number(expires)} sec.`;
    const bound = `${timeOf(nowMs - lifeMs)} (${timeOf(nowMs)} - ${life})`;
    throw mismatch(`Signature expired: ${time} is now earlier than ${bound}`);
  }
  if (signedAtMs > nowMs + MOST_SKEW_MS) {
    const bound = `${timeOf(nowMs + MOST_SKEW_MS)} (${timeOf(nowMs)} + 15 min.)`;
    throw mismatch(`Signature not yet current: ${time} is still later than ${bound}`);
  }
}

function timeOf(timeMs: number): string {
  return new Date(timeMs).toISOString().replace(/[-:]|\.\d+/g, "");
}

/** Checks signatures with one secret. */
export class Verifier {
  readonly #secret: string;
  /** Deriving one takes four HMACs. Only a right signature adds to this, so a stranger cannot empty it. */
  readonly #signingKeys = new Map<string, Uint8Array>();

  constructor(secret: string) {
    this.#secret = secret;
  }

  verify(claim: Claim, envelope: Envelope, body: Uint8Array): void {
    const { scope } = claim.credential;
    const cached = this.#signingKeys.get(scope);
    const key = cached ?? signingKeyOf(this.#secret, scope);
    const bodyHash = hash("sha256", body, "hex");
    const headers = canonicalHeaders(claim.signedHeaders, envelope);
    // The runtime joins a repeated header with ", ", where the signer joined it with ",".
    const isRight =
      isSigned(claim, key, envelope, headers, bodyHash) ||
      (headers.includes(", ") && isSigned(claim, key, envelope, headers.replaceAll(", ", ","), bodyHash));
    if (!isRight) {
      throw mismatch(
        "The request signature we calculated does not match the signature you provided. " +
          "Check your secret access key, and that no proxy changes the Host or the path.",
      );
    }
    if (cached) return;
    if (this.#signingKeys.size >= MOST_CACHED_SCOPES) this.#signingKeys.clear();
    this.#signingKeys.set(scope, key);
  }
}

function signingKeyOf(secret: string, scope: string): Uint8Array {
  let key: Uint8Array = Buffer.from(`AWS4${secret}`);
  for (const part of scope.split("/")) key = createHmac("sha256", key).update(part).digest();
  return key;
}

function isSigned(
  claim: Claim,
  key: Uint8Array,
  envelope: Envelope,
  headers: string,
  bodyHash: string,
): boolean {
  const { method, path, parameters } = envelope;
  const { time, credential, signedHeaders, signature } = claim;
  const target = `${path === "/" ? path : encoded(path).replaceAll("%2F", "/")}\n${canonicalQuery(parameters)}`;
  const requestHash = hash(
    "sha256",
    `${method}\n${target}\n${headers}\n${signedHeaders}\n${bodyHash}`,
    "hex",
  );
  const text = `${ALGORITHM}\n${time}\n${credential.scope}\n${requestHash}`;
  const expected = createHmac("sha256", key).update(text).digest();
  return SIGNATURE.test(signature) && timingSafeEqual(expected, Buffer.from(signature, "hex"));
}

function canonicalHeaders(signedHeaders: string, { host, headers }: Envelope): string {
  let lines = "";
  let last = "";
  for (const name of signedHeaders.split(";").sort()) {
    // A name that was listed a thousand times would have its long value copied as often.
    if (name === last) continue;
    last = name;
    const value = name === "host" ? host : (headers.get(name) ?? "");
    lines += `${name}:${value.replace(/\s+/g, " ")}\n`;
  }
  return lines;
}

function canonicalQuery(parameters: readonly Parameter[]): string {
  if (parameters.length === 0) return "";
  return (
    parameters
      .filter(([name]) => name !== "X-Amz-Signature")
      // A space sorts before all that is encoded, so this orders by name and then by value.
      .map(([name, value]) => `${encoded(name)} ${encoded(value)}`)
      .sort()
      .join("&")
      .replaceAll(" ", "=")
  );
}

function encoded(text: string): string {
  return encodeURIComponent(text).replace(
    /[!'()*]/g,
    (character) => `%${character.charCodeAt(0).toString(16).toUpperCase()}`,
  );
}

function incomplete(needed: string): SqsError {
  return new SqsError("IncompleteSignature", `The request's signature needs ${needed}.`);
}

function mismatch(message: string): SqsError {
  return new SqsError("SignatureDoesNotMatch", message);
}
