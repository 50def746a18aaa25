/** Keeps the pages of other sites from using a visitor's browser to reach SQS. */
import { quote } from "../../runtime/errors.ts";
import { isAllowedHost, originRefusal } from "../../transport/sites.ts";
import { SqsError } from "../errors.ts";
import type { Envelope } from "./envelope.ts";

export class BrowserGuard {
  readonly #origins: readonly string[];
  readonly #hosts: readonly string[];
  readonly #hasKeys: boolean;
  #lastGoodHost: string | undefined;

  constructor(origins: readonly string[], hosts: readonly string[], hasKeys: boolean) {
    this.#origins = origins;
    this.#hosts = hosts;
    this.#hasKeys = hasKeys;
  }

  /** The origin of another site that is allowed, and so needs CORS. */
  allowedOrigin({ headers }: Envelope): string | undefined {
    const origin = this.#origins.length > 0 ? headers.get("origin") : null;
    return origin !== null && this.#allows(origin) ? origin : undefined;
  }

  /** Throws `AccessDenied`. */
  check(envelope: Envelope): void {
    const { host, headers } = envelope;
    // With keys, a name that a stranger has pointed here is of no use to them, since they cannot sign.
    if (!this.#hasKeys && host !== this.#lastGoodHost) this.#checkHost(host);
    const origin = headers.get("origin");
    if (origin === null) this.#checkWithoutOrigin(envelope);
    else this.#checkOrigin(origin, host);
  }

  #checkHost(host: string): void {
    if (!isAllowedHost(host, this.#hosts)) {
      throw denied(
        `This broker has no access keys, and does not answer under the name ${quote(host)}`,
        "use its IP address, or start it with --allow-host and that name, or with --sqs-keys",
      );
    }
    this.#lastGoodHost = host;
  }

  /** Query acts on a GET, which an image or a link makes with no `Origin`. */
  #checkWithoutOrigin({ host, headers, method }: Envelope): void {
    const site = headers.get("sec-fetch-site");
    if (site === "none" || site === "same-origin" || this.#origins.includes("*")) return;
    const referer = headers.get("referer");
    if (referer !== null) this.#checkOrigin(URL.parse(referer)?.origin ?? "null", host);
    else if (site !== null)
      throw denied(
        "Pages of other sites may not call this broker",
        "start it with --allow-origin and their origin",
      );
    // A page can withhold Referer, and over plain HTTP only `localhost` and its addresses get Sec-Fetch-Site.
    else if (method === "GET" && !this.#hasKeys && headers.get("user-agent")?.startsWith("Mozilla/")) {
      throw denied(
        "This broker has no access keys, and cannot tell which page made this browser's GET",
        "use POST, or start it with --sqs-keys",
      );
    }
  }

  #checkOrigin(origin: string, host: string): void {
    const refusal = this.#allows(origin) ? undefined : originRefusal(origin, host);
    if (refusal) throw new SqsError("AccessDenied", refusal.message);
  }

  #allows(origin: string): boolean {
    return this.#origins.includes(origin) || this.#origins.includes("*");
  }
}

function denied(problem: string, remedy: string): SqsError {
  return new SqsError("AccessDenied", `${problem}; ${remedy}`);
}
