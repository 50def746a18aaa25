import * as v from "valibot";
import {
  ENDPOINTS,
  type EndpointName,
  type Operation,
  type OperationName,
  type ResultOf,
} from "../api/operations.ts";
import type { Keelmq } from "../api/types.ts";
import type { PeerBudget } from "../runtime/peer-budget.ts";
import type { BodyLimit } from "../transport/request-body.ts";
import type { RequestCounts } from "../transport/request-counts.ts";
import type { Answer, PageAnswer } from "./answer.ts";
import type { Identity } from "./guard/guard.ts";
import { digits } from "./schemas.ts";

/** An object schema, whose entries name the parameters that exist. */
export type Fields<Output> = v.GenericSchema<unknown, Output> & { readonly entries: v.ObjectEntries };

export interface RequestBody<Output> extends BodyLimit {
  readonly mediaType: "application/json" | "*/*";
  readonly schema: v.GenericSchema<unknown, Output>;
  decode(bytes: Uint8Array, request: Request): Output;
}

export interface Call<Params, Query, Body> {
  readonly mq: Keelmq;
  readonly params: Params;
  readonly query: Query;
  readonly body: Body;
  readonly request: Request;
  readonly identity: Identity;
  /** Bounds the answers that clients have yet to read. Only a route that makes its own stream needs it. */
  readonly unread: PeerBudget;
  readonly counts: RequestCounts;
  /** Whether an earlier answer to this request was dropped, because there was no room for it. */
  readonly isRerun: boolean;
  /** Runs work that may wait for long. Its signal aborts when the caller hangs up or is revoked, or the server drains. */
  runLong<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T>;
}

/** What a route adds to its row in the table of operations. It drives both decoding and the OpenAPI document. */
interface Schema<Query, Body, Result> {
  readonly summary: string;
  /** An array entry is a repeatable parameter; an entry `prop` of kind `textMap` takes every `prop.NAME`. */
  readonly query?: Fields<Query>;
  readonly body?: RequestBody<Body>;
  readonly response: v.GenericSchema<unknown, Result>;
  /** The default is 200. */
  readonly status?: 200 | 201;
  /** Set when the answer is not JSON. */
  readonly produces?: string;
  /** The request headers that the handler reads, each with its meaning. */
  readonly headers?: Readonly<Record<string, string>>;
  /** Whether a request that repeats an earlier one is answered with 200. */
  readonly repeats?: true;
  readonly takesFrame?: true;
  /** The binary types that it answers with if `Accept` names them. */
  readonly alsoGives?: readonly string[];
  /** The statuses of errors that the method and the path do not already imply. */
  readonly problems?: readonly number[];
}

interface Handled<Params, Query, Body, Result> extends Schema<Query, Body, Result> {
  /** A plain result is sent as JSON. A `Response` is not counted as unread, and so is for streams. */
  handle(
    call: Call<Params, Query, Body>,
  ): Promise<NoInfer<Result> | PageAnswer<NoInfer<Result>> | Answer | Response>;
}

export interface Route<Name = EndpointName> extends Operation, Handled<unknown, unknown, unknown, unknown> {
  readonly name: Name;
  readonly params: Fields<unknown> | undefined;
  readonly status: 200 | 201;
}

const PATH_PARAMETERS = {
  topic: v.string(),
  group: v.string(),
  id: v.string(),
  name: v.string(),
  queue: digits,
  shard: digits,
  broker: digits,
};

type Parameter = keyof typeof PATH_PARAMETERS;
type Row<Name extends EndpointName> = (typeof ENDPOINTS)[Name];

type ParamsOf<Name extends EndpointName> = {
  [P in Parameter as Row<Name>["path"] extends `${string}{${P}}${string}` ? P : never]: v.InferOutput<
    (typeof PATH_PARAMETERS)[P]
  >;
};

/** A method's last argument, which the query or the body supplies. */
type InputOf<Name extends OperationName> =
  Required<Parameters<Keelmq[Name]>> extends [...unknown[], infer Last] ? Last : never;

type AnswerOf<Name extends OperationName & EndpointName> =
  Row<Name> extends { listIn: infer Member extends string }
    ? Record<Member, ResultOf<Name>>
    : Row<Name> extends { isVoid: true }
      ? object
      : ResultOf<Name>;

/** Makes the compiler ask for the schema of the input that the row names, and refuse any other. */
type InputSchema<Name extends EndpointName> =
  Row<Name> extends { input: "query" }
    ? { query: object; body?: never }
    : Row<Name> extends { input: string }
      ? { body: object; query?: never }
      : { query?: never; body?: never };

/** A route with a handler of its own, which the compiler checks against the schemas. */
export function route<Name extends EndpointName, Query, Body, Result>(
  name: Name,
  handled: Handled<ParamsOf<Name>, Query, Body, Result>,
): Route<NoInfer<Name>> {
  const operation: Operation = ENDPOINTS[name];
  const entries = parametersIn(operation).map((parameter) => [parameter, PATH_PARAMETERS[parameter]]);
  const params = entries.length > 0 ? v.strictObject(Object.fromEntries(entries)) : undefined;
  return { ...operation, name, params, status: 200, ...handled };
}

/** A route that only calls its method, with the path's parameters and then the query or the body. */
export function plainRoute<Name extends OperationName & EndpointName>(
  name: Name,
  schema: Schema<InputOf<Name>, InputOf<Name>, AnswerOf<Name>> & InputSchema<Name>,
): Route<NoInfer<Name>> {
  const operation: Operation = ENDPOINTS[name];
  const { input, isVoid, listIn } = operation;
  const parameters = parametersIn(operation);
  return route<Name, unknown, unknown, unknown>(name, {
    ...schema,
    async handle({ mq, params, query, body }) {
      const args = parameters.map((parameter) => (params as Record<string, unknown>)[parameter]);
      if (input) args.push(input === "query" ? query : body);
      const result: unknown = await Reflect.apply(mq[name], mq, args);
      return isVoid ? {} : listIn ? { [listIn]: result } : result;
    },
  });
}

function parametersIn({ path }: Operation): Parameter[] {
  return (path.match(/(?<=\{)\w+/g) ?? []) as Parameter[];
}
