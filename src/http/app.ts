import { type Context, Hono } from "hono";
import { Audit } from "../access/audit.ts";
import { reloadAll } from "../access/reload.ts";
import { isAudited } from "../api/operations.ts";
import type { Keelmq } from "../api/types.ts";
import { systemClock } from "../runtime/clock.ts";
import { BrokerError, hasCode, quote } from "../runtime/errors.ts";
import { nearest } from "../runtime/nearest.ts";
import { PeerBudget, Share } from "../runtime/peer-budget.ts";
import { MIB, parseSize, type Size } from "../runtime/units.ts";
import { warnOnce } from "../runtime/warnings.ts";
import { answerAcrossOrigins } from "../transport/cors.ts";
import { addressOf } from "../transport/listen.ts";
import { BodyBudget, BodyReader } from "../transport/request-body.ts";
import { RequestCounts } from "../transport/request-counts.ts";
import { WaitingRequests } from "../transport/waiting-requests.ts";
import { respond } from "./answer.ts";
import { failureResponse } from "./event-source.ts";
import { Guard, type Identity } from "./guard/guard.ts";
import { problemResponse, unexpected } from "./problem.ts";
import { queryDecoder } from "./query.ts";
import type { Route } from "./route.ts";
import { ROUTES } from "./routes/index.ts";
import type { AccessOptions } from "./settings.ts";
import { validate } from "./validate.ts";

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

export interface AccessReloader {
  /** Reads `tokenFile` again. If it is bad, this rejects, and the old tokens stay. */
  reloadAccess(): Promise<void>;
}

/** Both are left out for calls that another broker of the cluster has checked and logged. */
interface Checks {
  readonly guard?: Guard | undefined;
  readonly audit?: Audit | undefined;
}

interface AppState extends Checks {
  readonly mq: Keelmq;
  readonly bodies: BodyBudget;
  readonly unread: PeerBudget;
  readonly waiting: WaitingRequests;
  readonly counts: RequestCounts;
}

type Handler = (context: Context) => Response | Promise<Response>;

/** The HTTP API over a broker, to serve or to mount in another Hono app. Closing `mq` is left to the caller. */
export function createApp(mq: Keelmq, options: AppOptions = {}): Hono & AccessReloader {
  const { maxInFlight, maxUnread, draining, ...access } = options;
  const guard = Guard.from(access);
  const audit = new Audit(systemClock);
  draining?.addEventListener("abort", () => audit[Symbol.dispose]());
  const app = guardedApp(mq, { guard, audit }, { maxInFlight, maxUnread, draining });
  return Object.assign(app, { reloadAccess: () => reloadAll(guard?.reloadable ?? []) });
}

export function guardedApp(
  mq: Keelmq,
  checks: Checks,
  options: ServingOptions = {},
  counts: RequestCounts = new RequestCounts(),
): Hono {
  const { maxInFlight = 128 * MIB, maxUnread = 128 * MIB, draining } = options;
  const bodies = new BodyBudget(parseSize(maxInFlight, "maxInFlight"), systemClock);
  const unread = new PeerBudget(parseSize(maxUnread, "maxUnread"), systemClock);
  const waiting = new WaitingRequests(draining);
  checks.guard?.changes.addEventListener("reload", () => waiting.endDisallowed());
  const state = { ...checks, mq, bodies, unread, waiting, counts };
  const app = new Hono();
  for (const [path, routes] of Map.groupBy(ROUTES, (route) => route.path)) {
    const handlers = new Map<string, Handler>(routes.map((route) => [route.method, handler(route, state)]));
    const get = handlers.get("GET");
    if (get) handlers.set("HEAD", get);
    // One handler for each path, since Hono is fastest when exactly one matches.
    app.all(
      path.replace(/\{(\w+)\}/g, ":$1"),
      fromAllowedSites(state, (context) => {
        const handle = handlers.get(context.req.method);
        return handle ? handle(context) : wrongMethod(context.req.method, path, [...handlers.keys()], counts);
      }),
    );
  }
  app.notFound(fromAllowedSites(state, (context) => noSuchRoute(context.req.path, counts)));
  return app;
}

function fromAllowedSites({ guard, audit, counts }: AppState, handle: Handler): Handler {
  if (!guard) return handle;
  return (context) => {
    const request = context.req.raw;
    const origin = guard.checkSite(request);
    if (origin instanceof BrokerError) {
      audit?.refused({ address: addressOf(request, context.env) }, "a request", origin.message);
      counts.noteUnrouted(origin);
      return problemResponse(origin);
    }
    return origin === undefined
      ? handle(context)
      : answerAcrossOrigins(request, origin, () => handle(context));
  };
}

function handler(
  route: Route,
  { mq: unrestricted, guard, audit, bodies, unread, waiting, counts }: AppState,
): Handler {
  const decodeQuery = queryDecoder(route.query);
  const actAudit = isAudited(route) ? audit : undefined;
  // Only a POST can do more when it is repeated.
  const ignoresKey = route.method === "POST" && !route.headers?.["Idempotency-Key"];
  const ownCounts = counts.of(route.name);
  return async (context) => {
    ownCounts.requests++;
    const request = context.req.raw;
    const reader = new BodyReader(bodies);
    const reserved = new Share();
    // Asked now, since the runtime forgets it when the caller hangs up.
    const address = actAudit && addressOf(request, context.env);
    let identity: Identity = { url: request.url };
    let act: object | undefined;
    try {
      const inPath: Record<string, string> = context.req.param();
      if (guard) identity = guard.identify(request, route, inPath);
      const { key, url } = identity;
      const mq = guard && key ? guard.authorize(unrestricted, key, route, inPath) : unrestricted;
      const refusal = (): BrokerError | undefined => key && guard?.laterRefusal(key, route, inPath);
      const params = route.params && validate(route.params, inPath, "path parameter");
      const query = decodeQuery(url);
      if (ignoresKey && request.headers.has("idempotency-key")) warnOfIgnoredKey(route);
      const body = route.body?.decode(await reader.read(request, route.body, query), request);
      const runLong = <T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> =>
        waiting.run(request, context.env, refusal, work);
      if (actAudit) act = actOf(params, body);
      const exchange = { method: request.method, status: route.status };
      for (let isRerun = false; ; isRerun = true) {
        const call = { mq, params, query, body, request, identity, unread, counts, isRerun, runLong };
        const result = await route.handle(call);
        if (act) actAudit?.acted({ credential: key?.label, address }, route.name, act, countsIn(result));
        const outcome = respond(result, exchange, unread, reserved);
        if (outcome instanceof Response) return outcome;
        // There was no room for the answer. Undo the request, wait for room, and run it again.
        await outcome.undo?.();
        await runLong((signal) => unread.wait(reserved, outcome.bytes, signal));
      }
    } catch (error) {
      const failure = error instanceof BrokerError ? error : unexpected(route.method, route.path, error);
      ownCounts.noteError(failure);
      const credential = identity.key?.label;
      if (hasCode(failure, "unauthorized", "forbidden"))
        audit?.refused({ credential, address: addressOf(request, context.env) }, route.name, failure.message);
      else if (act && failure.code === "outcome_unknown")
        actAudit?.acted({ credential, address }, route.name, act, failure.code);
      return failureResponse(request, failure);
    } finally {
      reader.release();
      unread.release(reserved);
    }
  };
}

function warnOfIgnoredKey({ name, path }: Route): void {
  warnOnce(
    `Idempotency-Key on ${name}`,
    `POST ${path} ignores Idempotency-Key, so a repeat runs again; only sends take that header`,
  );
}

/** What the log shows of an audited call: never a message's content. A dry run does nothing, and is left out. */
function actOf(params: unknown, given: unknown): object | undefined {
  const all: Record<string, unknown> = {
    ...(params as object | undefined),
    ...(given as object | undefined),
  };
  const { body: _body, properties: _properties, ...input } = all;
  return input.dryRun === true ? undefined : input;
}

/** A result that is all counts, such as a seek's, says what was done. Any other only describes what is left. */
function countsIn(result: unknown): unknown {
  const values = Object.values(result as object);
  return values.length > 0 && values.every((value) => typeof value === "number") ? result : undefined;
}

function wrongMethod(
  method: string,
  path: string,
  allowed: readonly string[],
  counts: RequestCounts,
): Response {
  const error = new BrokerError("invalid_request", {
    problem: `${path} does not take ${method}`,
    remedy: `use ${allowed.join(" or ")}`,
  });
  counts.noteUnrouted(error);
  const response = problemResponse(error, 405);
  response.headers.set("allow", allowed.join(", "));
  return response;
}

function noSuchRoute(path: string, counts: RequestCounts): Response {
  const shape = path
    .replace(/^(\/v\d+)?(?=\/(topics|groups|messages|transactions|schedules))/, "/v1")
    .replace(/\/(topic|group)s\/[^/]+/g, "/$1s/{$1}")
    .replace(/\/jobs\/[^/]+/, "/jobs/{id}")
    .replace(/\/schedules\/[^/]+/, "/schedules/{name}")
    .replace(/\/(ack|nack|retry)$/, "/settle");
  const paths = ROUTES.map((route) => route.path);
  const error = new BrokerError("not_found", {
    problem: `There is no route ${quote(path)}`,
    remedy: `the nearest is ${nearest(shape, paths)}`,
  });
  counts.noteUnrouted(error);
  return problemResponse(error);
}
