import { type Context, Hono } from "hono";
import type { Keelmq } from "../api/types.ts";
import { systemClock } from "../runtime/clock.ts";
import { BrokerError, quote } from "../runtime/errors.ts";
import { nearest } from "../runtime/nearest.ts";
import { PeerBudget, Share } from "../runtime/peer-budget.ts";
import { MIB, parseSize, type Size } from "../runtime/units.ts";
import { respond } from "./answer.ts";
import { answerAcrossOrigins } from "./guard/cors.ts";
import { Guard } from "./guard/guard.ts";
import { problemResponse, unexpected } from "./problem.ts";
import { queryDecoder } from "./query.ts";
import { BodyBudget, BodyReader } from "./request-body.ts";
import type { Route } from "./route.ts";
import { ROUTES } from "./routes/index.ts";
import type { AccessOptions } from "./settings.ts";
import { validate } from "./validate.ts";
import { WaitingRequests } from "./waiting-requests.ts";

interface ServingOptions {
  /** How many bytes of request bodies may be in memory at once, past which a request gets 429. 128 MiB. */
  readonly maxInFlight?: Size | undefined;
  /** How many bytes of answers may wait for clients to read them, past which a large answer waits. 128 MiB. */
  readonly maxUnread?: Size | undefined;
  /** Abort it when the server begins to stop, and long polls answer at once. */
  readonly draining?: AbortSignal | undefined;
}

/** With none of the access options, the routes check nothing about their callers. */
export interface AppOptions extends ServingOptions, AccessOptions {}

interface AppState {
  readonly mq: Keelmq;
  readonly guard: Guard | undefined;
  readonly bodies: BodyBudget;
  readonly unread: PeerBudget;
  readonly waiting: WaitingRequests;
}

type Handler = (context: Context) => Response | Promise<Response>;

/** The HTTP API over a broker, to serve or to mount in another Hono app. Closing `mq` is left to the caller. */
export function createApp(mq: Keelmq, options: AppOptions = {}): Hono {
  const { maxInFlight, maxUnread, draining, ...access } = options;
  return guardedApp(mq, Guard.from(access), { maxInFlight, maxUnread, draining });
}

export function guardedApp(mq: Keelmq, guard: Guard | undefined, options: ServingOptions): Hono {
  const { maxInFlight = 128 * MIB, maxUnread = 128 * MIB, draining } = options;
  const bodies = new BodyBudget(parseSize(maxInFlight, "maxInFlight"), systemClock);
  const unread = new PeerBudget(parseSize(maxUnread, "maxUnread"), systemClock);
  const state = { mq, guard, bodies, unread, waiting: new WaitingRequests(draining) };
  const app = new Hono();
  for (const [path, routes] of Map.groupBy(ROUTES, (route) => route.path)) {
    const handlers = new Map<string, Handler>(routes.map((route) => [route.method, handler(route, state)]));
    const get = handlers.get("GET");
    if (get) handlers.set("HEAD", get);
    // One handler for each path, since Hono is fastest when exactly one matches.
    app.all(
      path.replace(/\{(\w+)\}/g, ":$1"),
      fromAllowedSites(guard, (context) => {
        const handle = handlers.get(context.req.method);
        return handle ? handle(context) : wrongMethod(context.req.method, path, [...handlers.keys()]);
      }),
    );
  }
  app.notFound(fromAllowedSites(guard, (context) => noSuchRoute(context.req.path)));
  return app;
}

function fromAllowedSites(guard: Guard | undefined, handle: Handler): Handler {
  if (!guard) return handle;
  return (context) => {
    const request = context.req.raw;
    const origin = guard.checkSite(request);
    if (origin instanceof BrokerError) return problemResponse(origin);
    return origin === undefined
      ? handle(context)
      : answerAcrossOrigins(request, origin, () => handle(context));
  };
}

function handler(route: Route, { mq: unrestricted, guard, bodies, unread, waiting }: AppState): Handler {
  const decodeQuery = queryDecoder(route.query);
  return async (context) => {
    const request = context.req.raw;
    const reader = new BodyReader(bodies);
    const reserved = new Share();
    try {
      const inPath: Record<string, string> = context.req.param();
      const { mq, url } = guard?.admit(unrestricted, request, route, inPath.topic) ?? {
        mq: unrestricted,
        url: request.url,
      };
      const params = route.params && validate(route.params, inPath, "path parameter");
      const query = decodeQuery(url);
      const body = route.body?.decode(await reader.read(request, route.body), request);
      const hold = <T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> =>
        waiting.run(request, context.env, work);
      const exchange = { method: request.method, status: route.status };
      for (let isRerun = false; ; isRerun = true) {
        const call = { mq, params, query, body, request, unread, isRerun, hold };
        const outcome = respond(await route.handle(call), exchange, unread, reserved);
        if (outcome instanceof Response) return outcome;
        // There was no room for the answer. Undo the request, wait for room, and run it again.
        await outcome.undo?.();
        await hold((signal) => unread.wait(reserved, outcome.bytes, signal));
      }
    } catch (error) {
      return problemResponse(
        error instanceof BrokerError ? error : unexpected(route.method, route.path, error),
      );
    } finally {
      reader.release();
      unread.release(reserved);
    }
  };
}

function wrongMethod(method: string, path: string, allowed: readonly string[]): Response {
  const error = new BrokerError("invalid_request", {
    problem: `${path} does not take ${method}`,
    remedy: `use ${allowed.join(" or ")}`,
  });
  const response = problemResponse(error, 405);
  response.headers.set("allow", allowed.join(", "));
  return response;
}

function noSuchRoute(path: string): Response {
  const shape = path
    .replace(/^(\/v\d+)?(?=\/(topics|groups|messages|transactions))/, "/v1")
    .replace(/\/(topic|group)s\/[^/]+/g, "/$1s/{$1}")
    .replace(/\/(ack|nack|retry)$/, "/settle");
  const paths = ROUTES.map((route) => route.path);
  return problemResponse(
    new BrokerError("not_found", {
      problem: `There is no route ${quote(path)}`,
      remedy: `the nearest is ${nearest(shape, paths)}`,
    }),
  );
}
