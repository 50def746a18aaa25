/** What a request says before its body: where it went, and in which protocol. */
import { hostOf } from "../../transport/sites.ts";
import { SqsError } from "../errors.ts";
import type { Decoded, Encoder } from "./codec.ts";
import { decodeJson, JSON_ENCODER } from "./json.ts";
import { decodeQuery, type Parameter, parseForm } from "./query.ts";
import { QUERY_JSON_ENCODER, XML_ENCODER } from "./query-answers.ts";

const PATH_AND_QUERY = /^(?:\w+:\/\/[^/?]*)?([^?]*)\??(.*)/s;
const JSON_TYPE = /^application\/(x-amz-)?json/i;

export class Envelope {
  readonly method: string;
  readonly headers: Headers;
  readonly host: string;
  /** Still percent-encoded. */
  readonly path: string;
  readonly isJson: boolean;
  readonly #query: string;
  #parameters: readonly Parameter[] | undefined;

  /** It never throws, so that any refusal can be given in the request's own protocol. */
  constructor(request: Request) {
    const [, path, query = ""] = PATH_AND_QUERY.exec(request.url) as RegExpExecArray;
    this.method = request.method;
    this.headers = request.headers;
    this.host = hostOf(request);
    this.path = path || "/";
    this.#query = query;
    // `X-Amz-Target` does not decide, because one old client sends it with a form.
    this.isJson = this.method === "POST" && JSON_TYPE.test(this.headers.get("content-type") ?? "");
  }

  /** Those in the URL. */
  get parameters(): readonly Parameter[] {
    this.#parameters ??= parseForm(this.#query);
    return this.#parameters;
  }

  get pathQueue(): string | undefined {
    return this.path === "/" ? undefined : this.path.split("/").findLast(Boolean);
  }

  /** Of an answer that is `error`, or else a success. */
  encoder(error?: SqsError): Encoder {
    if (this.isJson) return JSON_ENCODER;
    const wantsJson = this.headers.get("accept") === "application/json";
    return wantsJson && error?.errorName !== "UnknownOperationException" ? QUERY_JSON_ENCODER : XML_ENCODER;
  }

  /** `origin` is what queue URLs start with. */
  decode(body: Uint8Array, origin: string): Decoded {
    if (this.isJson) return decodeJson(this.headers.get("x-amz-target"), body);
    if (this.method !== "POST" && this.method !== "GET")
      throw new SqsError("UnknownOperationException", "SQS takes only POST and GET");
    const queueUrl = this.pathQueue && origin + this.path.replace(/\/$/, "");
    return decodeQuery([...this.parameters, ...parseForm(body)], queueUrl);
  }
}
