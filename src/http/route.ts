import type * as v from "valibot";
import type { Keelmq } from "../api/types.ts";
import type { PeerBudget } from "../runtime/peer-budget.ts";
import type { Answer, PageAnswer } from "./answer.ts";
import type { BodyLimit } from "./request-body.ts";

/** What a caller must be allowed to do. A route with `none` is open to all. */
export type Right = "send" | "consume" | "admin" | "none";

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
  /** Bounds the answers that clients have yet to read. Only a route that makes its own stream needs it. */
  readonly unread: PeerBudget;
  /** Whether an earlier answer to this request was dropped, because there was no room for it. */
  readonly isRerun: boolean;
  /** Runs work that may wait for long. Its signal aborts when the caller hangs up or the server drains. */
  hold<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T>;
}

/** All that is known of a route, as data: it drives decoding, and can be walked to describe the API. */
export interface Route<Params = unknown, Query = unknown, Body = unknown, Result = unknown> {
  readonly method: "GET" | "POST" | "PUT" | "DELETE";
  /** With parameters in braces, as in OpenAPI. */
  readonly path: string;
  readonly summary: string;
  readonly right: Right;
  readonly params?: Fields<Params>;
  /** An array entry is a repeatable parameter; an entry `prop` of kind `textMap` takes every `prop.NAME`. */
  readonly query?: Fields<Query>;
  readonly body?: RequestBody<Body>;
  readonly status: 200 | 201;
  /** Set when the answer is not JSON. */
  readonly produces?: string;
  readonly response: v.GenericSchema<unknown, Result>;
  /** A plain result is sent as JSON. A `Response` is not counted as unread, and so is for streams. */
  handle(
    call: Call<Params, Query, Body>,
  ): Promise<NoInfer<Result> | PageAnswer<NoInfer<Result>> | Answer | Response>;
}

/** Checks a handler against its schemas. */
export function route<Params, Query, Body, Result>(descriptor: Route<Params, Query, Body, Result>): Route {
  return descriptor;
}
