import { type Context, Hono } from "hono";
import type { Keelmq } from "../client/types.ts";
import { BrokerError, quote } from "../runtime/errors.ts";
import { nearest } from "../runtime/nearest.ts";
import { MIB, parseSize, type Size } from "../runtime/units.ts";
import { answerAcrossOrigins } from "./access/cors.ts";
import { Guard } from "./access/guard.ts";
import { HeldRequests } from "./held-requests.ts";
import { problemResponse, unexpected } from "./problem.ts";
import { queryDecoder } from "./query.ts";
import { type BodyBudget, BodyReader } from "./request-body.ts";
import type { Route } from "./route.ts";
import { ROUTES } from "./routes/index.ts";
import type { AccessOptions } from "./settings.ts";
import { validate } from "./validate.ts";

interface ServingOptions {
  /** How many bytes of request bodies may be in memory at once, past which a request gets 429. 128 MiB. */
  readonly maxInFlight?: Size | undefined;
  /** Abort it when the server begins to stop, and long polls answer at once. */
  readonly draining?: AbortSignal | undefined;
}

/** With none of the access options, the routes check nothing about their callers. */
export interface AppOptions extends ServingOptions, AccessOptions {}

interface Shared {
  readonly mq: Keelmq;
  readonly guard: Guard | undefined;
  readonly budget: BodyBudget;
  readonly held: HeldRequests;
}

type Handler = (context: Context) => Response | Promise<Response>;

/** The HTTP API over a broker, to serve or to mount in another Hono app. Closing `mq` is left to the caller. */
export function createApp(mq: Keelmq, { maxInFlight, draining, ...access }: AppOptions = {}): Hono {
  return guardedApp(mq, Guard.from(access), { maxInFlight, draining });
}

export function guardedApp(mq: Keelmq, guard: Guard | undefined, options: ServingOptions): Hono {
  const { maxInFlight = 128 * MIB, draining } = options;
  const budget = { limitBytes: parseSize(maxInFlight, "maxInFlight"), usedBytes: 0 };
  const shared = { mq, guard, budget, held: new HeldRequests(draining) };
  const app = new Hono();
  for (const [path, routes] of Map.groupBy(ROUTES, (route) => route.path)) {
    const handlers = new Map<string, Handler>(routes.map((route) => [route.method, handler(route, shared)]));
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

function handler(route: Route, { mq: whole, guard, budget, held }: Shared): Handler {
  const decodeQuery = queryDecoder(route.query);
  const namesTopic = route.path.includes("{topic}");
  const init = { status: route.status };
  return async (context) => {
    const request = context.req.raw;
    const reader = new BodyReader(budget);
    try {
      const inPath: Record<string, string> = context.req.param();
      // An app that mounts the routes may have a parameter of that name too.
      const topic = namesTopic ? inPath.topic : undefined;
      const { mq, url } = guard?.admit(whole, request, route, topic) ?? { mq: whole, url: request.url };
      const params = route.params && validate(route.params, inPath, "path parameter");
      const query = decodeQuery(url);
      const body = route.body?.decode(await reader.read(request, route.body), request);
      const hold = <T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> =>
        held.hold(request, context.env, work);
      const result = await route.handle({ mq, params, query, body, request, hold });
      return result instanceof Response ? result : Response.json(result, init);
    } catch (error) {
      return problemResponse(
        error instanceof BrokerError ? error : unexpected(route.method, route.path, error),
      );
    } finally {
      reader.release();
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
