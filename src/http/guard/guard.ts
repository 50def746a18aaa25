import type { Grant } from "../../access/grant.ts";
import { Keyring } from "../../access/keyring.ts";
import { checkTopic, needsAllTopics, restrict } from "../../access/restricted.ts";
import type { Operation } from "../../api/operations.ts";
import type { Keelmq } from "../../api/types.ts";
import { BrokerError } from "../../runtime/errors.ts";
import { type Parsed, parseSettings } from "../../runtime/settings.ts";
import { ACCESS_SETTINGS, type AccessOptions } from "../settings.ts";
import { bearerToken, takeUrlToken } from "./presented.ts";
import { hostRefusal, originRefusal } from "./sites.ts";

/** What a route gets to work with. */
export interface Admission {
  /** The broker, restricted to the token's topics. */
  readonly mq: Keelmq;
  /** The request's URL, without any `?token=`. */
  readonly url: string;
}

/** Decides who may call what. Every refusal comes before the request's body is read. */
export class Guard {
  readonly #keyring: Keyring;
  readonly #origins: readonly string[];
  readonly #hosts: readonly string[];
  readonly #views = new Map<Grant, Keelmq>();
  #lastGoodHost: string | undefined;

  constructor({ token, tokenFile, allowOrigin = [], allowHost = [] }: Parsed<typeof ACCESS_SETTINGS>) {
    this.#keyring = new Keyring(token, tokenFile);
    this.#origins = allowOrigin;
    this.#hosts = allowHost;
  }

  /** With no option there is no guard: the app that mounts the routes decides who reaches them. */
  static from(options: AccessOptions): Guard | undefined {
    const settings = parseSettings(ACCESS_SETTINGS, options);
    return Object.values(settings).some((value) => value !== undefined) ? new Guard(settings) : undefined;
  }

  get hasTokens(): boolean {
    return !this.#keyring.isEmpty;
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

  /** Throws if the caller may not use the route. `topic` is the one in the path. Pass the same `mq` every time. */
  admit(mq: Keelmq, request: Request, route: Operation, topic: string | undefined): Admission {
    if (!this.hasTokens) return { mq, url: request.url };
    const inUrl = takeUrlToken(request.url);
    const url = inUrl?.url ?? request.url;
    if (route.right === "none") return { mq, url };
    const grant = this.#grantOf(request, inUrl?.token);
    if (!grant.rights.has(route.right)) {
      throw new BrokerError("forbidden", {
        problem: `This token lacks the right ${route.right}, which ${route.method} ${route.path} needs`,
        remedy: "use one that has it",
      });
    }
    if (grant.coversAll) return { mq, url };
    if (route.scope === "broker") throw needsAllTopics(`${route.method} ${route.path}`);
    if (route.scope === "topic") checkTopic(grant, topic ?? "");
    if (!this.#views.has(grant)) this.#views.set(grant, restrict(mq, grant));
    return { mq: this.#views.get(grant) as Keelmq, url };
  }

  /** The URL comes first, since a webhook's sender may use `Authorization` for something of its own. */
  #grantOf(request: Request, urlToken: string | undefined): Grant {
    const token = urlToken ?? bearerToken(request);
    if (token === undefined) {
      throw new BrokerError("unauthorized", {
        problem: "This broker needs a token",
        remedy: "send one as Authorization: Bearer TOKEN",
      });
    }
    const grant = this.#keyring.find(token);
    if (!grant) {
      throw new BrokerError("unauthorized", {
        problem: "This broker does not know the token",
        remedy: "use one from its --token or --token-file, which it reads when it starts",
      });
    }
    if (urlToken === undefined || grant.isSendOnly) return grant;
    throw new BrokerError("unauthorized", {
      problem: "Only a token whose one right is send may go in a URL, since URLs end up in logs",
      remedy: "send this one as Authorization: Bearer TOKEN",
    });
  }
}

/** HTTP/2 has no `Host`, and its authority is in the URL. */
function hostOf(request: Request): string {
  return request.headers.get("host") ?? URL.parse(request.url)?.host ?? "";
}
