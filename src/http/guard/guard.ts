import type { Grant } from "../../access/grant.ts";
import { type Key, Keyring } from "../../access/keyring.ts";
import type { Reloadable } from "../../access/reload.ts";
import { checkScope, restrict, type Target } from "../../access/restricted.ts";
import type { Operation } from "../../api/operations.ts";
import type { Keelmq } from "../../api/types.ts";
import { systemClock } from "../../runtime/clock.ts";
import { BrokerError } from "../../runtime/errors.ts";
import { type Parsed, parseSettings } from "../../runtime/settings.ts";
import { hostOf, hostRefusal, originRefusal } from "../../transport/sites.ts";
import { ACCESS_SETTINGS, type AccessOptions } from "../settings.ts";
import { bearerToken, takeUrlToken, ticketIn } from "./presented.ts";

/** Who a request is from. */
export interface Identity {
  /** Left out if the route or the broker asks for no token. */
  readonly key?: Key;
  /** The request's URL, without any `?token=`. */
  readonly url: string;
  /** When the ticket that it came with expires. */
  readonly expiresAtMs?: number;
}

/** Decides who may call what. Every refusal comes before the request's body is read. */
export class Guard {
  /** The token file, if there is one. */
  readonly reloadable: readonly Reloadable[];
  /** Dispatches `reload` once other tokens are in force. */
  readonly changes: EventTarget = new EventTarget();
  readonly #origins: readonly string[];
  readonly #hosts: readonly string[];
  readonly #views = new WeakMap<Grant, Keelmq>();
  #keyring: Keyring;
  #lastGoodHost: string | undefined;

  constructor({ token, tokenFile, allowOrigin = [], allowHost = [] }: Parsed<typeof ACCESS_SETTINGS>) {
    this.#keyring = new Keyring(token, tokenFile);
    this.#origins = allowOrigin;
    this.#hosts = allowHost;
    const reload = (): void => {
      this.#keyring = new Keyring(token, tokenFile);
      this.changes.dispatchEvent(new Event("reload"));
    };
    this.reloadable = tokenFile === undefined ? [] : [{ what: "tokens", reload }];
  }

  /** With no option there is no guard: the app that mounts the routes decides who reaches them. */
  static from(options: AccessOptions): Guard | undefined {
    const settings = parseSettings(ACCESS_SETTINGS, options);
    return Object.values(settings).some((value) => value !== undefined) ? new Guard(settings) : undefined;
  }

  /** A reload cannot change it, since a file with no token is refused. */
  get hasTokens(): boolean {
    return this.#keyring.size > 0;
  }

  /** Returns a refusal, or the origin of another site that is allowed and so needs CORS, or nothing. */
  checkSite(request: Request): string | BrokerError | undefined {
    if (!this.hasTokens) {
      const host = hostOf(request);
      const refusal = host === this.#lastGoodHost ? undefined : hostRefusal(host, this.#hosts);
      if (refusal) return refusal;
      this.#lastGoodHost = host;
    }
    const origin = request.headers.get("origin");
    if (origin === null) return undefined;
    if (this.#origins.includes(origin) || this.#origins.includes("*")) return origin;
    return originRefusal(origin, hostOf(request));
  }

  /** Throws `unauthorized` if the route needs a token, and the request has no good one. */
  identify(request: Request, route: Operation, target: Target): Identity {
    if (!this.hasTokens) return { url: request.url };
    const inUrl = takeUrlToken(request.url);
    const url = inUrl?.url ?? request.url;
    if (route.right === "none") return { url };
    const ticket = route.takesTicket && ticketIn(url);
    if (ticket) return { url, ...this.#redeem(ticket, target.topic ?? "") };
    return { url, key: this.#keyOf(request, inUrl?.token) };
  }

  /** Throws `forbidden`, or gives the broker as the key may see it. Pass the same `mq` every time. */
  authorize(mq: Keelmq, { grant }: Key, route: Operation, target: Target): Keelmq {
    checkGrant(grant, route, target);
    // The view also keeps the names of topics out of the refusals of a token that may not list them.
    if (grant.coversAll && (grant.rights.has("read") || !route.makesTopic)) return mq;
    if (!this.#views.has(grant)) this.#views.set(grant, restrict(mq, grant));
    return this.#views.get(grant) as Keelmq;
  }

  /** Why a request that was let in with `key` would now be refused, if a reload since has changed that. */
  laterRefusal(key: Key, route: Operation, target: Target): BrokerError | undefined {
    const current = this.#keyring.successorOf(key);
    if (current === key) return undefined;
    if (!current) return unauthorized("The token has been revoked", "use one that the broker has now");
    try {
      checkGrant(current.grant, route, target);
      return undefined;
    } catch (error) {
      if (error instanceof BrokerError) return error;
      throw error;
    }
  }

  /** The URL comes first, since a webhook's sender may use `Authorization` for something of its own. */
  #keyOf(request: Request, urlToken: string | undefined): Key {
    const token = urlToken ?? bearerToken(request);
    if (token === undefined)
      throw unauthorized("This broker needs a token", "send one as Authorization: Bearer TOKEN");
    const key = this.#keyring.find(token);
    if (!key) {
      throw unauthorized(
        "This broker does not know the token",
        "use one from its --token or --token-file, which it reads when it starts and on SIGHUP",
      );
    }
    if (urlToken === undefined || key.grant.isSendOnly) return key;
    throw unauthorized(
      "Only a token whose one right is send may go in a URL, since URLs end up in logs",
      "send this one as Authorization: Bearer TOKEN, or give an EventSource a ticket",
    );
  }

  #redeem(ticket: string, topic: string): { key: Key; expiresAtMs: number } {
    const remedy = "get another from POST /v1/topics/{topic}/events/ticket";
    const key = this.#keyring.findSigner(ticket);
    const expiresAtMs = key?.tickets.expiryOf(ticket, topic);
    if (!key || expiresAtMs === undefined)
      throw unauthorized("The ticket is not for this topic, or its token has been revoked", remedy);
    if (expiresAtMs <= systemClock.now()) throw unauthorized("The ticket has expired", remedy);
    return { key, expiresAtMs };
  }
}

function checkGrant(grant: Grant, route: Operation, target: Target): void {
  if (route.right !== "none" && !grant.rights.has(route.right)) {
    throw new BrokerError("forbidden", {
      problem: `This token lacks the right ${route.right}, which ${route.method} ${route.path} needs`,
      remedy: "use one that has it",
    });
  }
  checkScope(grant, route, target);
}

function unauthorized(problem: string, remedy: string): BrokerError {
  return new BrokerError("unauthorized", { problem, remedy });
}
