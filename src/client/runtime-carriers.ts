/**
 * The one place that knows where each runtime's `fetch` will not do. A request that a server holds must take no turn
 * from any other, and one to loopback or to a peer must not go through the proxy that the environment names.
 */
import type { Carrier } from "./carrier.ts";
import { nodeHttp } from "./node-http.ts";
import { isLoopback, PROXY_VARIABLES, proxyFor } from "./proxies.ts";

export type Fetch = (url: string, init: RequestInit) => Promise<Response> | Response;

export interface Carriers {
  /** For a request that is answered as soon as its work is done. */
  readonly prompt: Carrier;
  /** For one that the server may hold, such as a long poll. */
  readonly held: Carrier;
}

declare const Deno: {
  createHttpClient(options: { http2: boolean }): object;
  permissions: { querySync(permission: { name: "env"; variable: string }): { state: string } };
};

/** Half of what Bun runs at once, so that a program with a broker in it keeps the rest. */
const MOST_PEER_FETCHES = 128;
let peerFetches = 0;

/** Looked up at each call, and never called as a method, which a browser refuses. */
const globalFetch: Fetch = (url, init) => fetch(url, init);
let denoHttp1Client: object | undefined;

/** A `fetch` that the caller gave carries everything, since it may add what the server demands. */
export function carriersToBroker(server: URL, given: Fetch | undefined): Carriers {
  return carriersTo(server, isLoopback(server), given);
}

/** No request to a peer may queue behind another: a send that is passed on waits for the follower's next request. */
export function carriersToPeer(server: URL): Carriers {
  const { prompt, held } = carriersTo(server, true, undefined);
  if (typeof Bun === "undefined") return only(held);
  return {
    held,
    // A follower that always copied over `node:http` would use a third more CPU.
    async prompt(url, request) {
      if (peerFetches >= MOST_PEER_FETCHES) return held(url, request);
      peerFetches++;
      try {
        return await prompt(url, request);
      } finally {
        peerFetches--;
      }
    },
  };
}

function carriersTo(server: URL, isDirect: boolean, given: Fetch | undefined): Carriers {
  if (typeof Bun !== "undefined") return onBun(server, isDirect, given);
  if (given) return only(fetchWith(given));
  // Neither Deno's `fetch` nor Node's can be told to pass a proxy by.
  if (isDirect && mayHaveProxy()) return only(nodeHttp(server));
  const prompt = fetchWith(globalFetch);
  if (typeof Deno === "undefined" || server.protocol === "http:") return only(prompt);
  // Over TLS, Deno puts all requests on one HTTP/2 connection, and a server lets that have some 200 at once.
  denoHttp1Client ??= Deno.createHttpClient({ http2: false });
  return { prompt, held: fetchWith(globalFetch, { client: denoHttp1Client }) };
}

/** Bun's `fetch` is the faster, but runs 256 requests at once in the whole process and queues the rest. */
function onBun(server: URL, isDirect: boolean, given: Fetch | undefined): Carriers {
  const prompt = fetchWith(given ?? globalFetch, isDirect ? { proxy: false } : undefined);
  if (given) return only(prompt);
  if (isDirect) return { prompt, held: nodeHttp(server) };
  return {
    prompt,
    held(url, request) {
      const proxy = proxyFor(server, process.env);
      // An agent would ignore a proxy of another kind, and go round it. `fetch` refuses the request.
      const carrier = proxy === undefined || /^https?:/i.test(proxy) ? nodeHttp(server, proxy) : prompt;
      return carrier(url, request);
    },
  };
}

function only(carrier: Carrier): Carriers {
  return { prompt: carrier, held: carrier };
}

function fetchWith(send: Fetch, extra?: object): Carrier {
  return (url, request) => send(url, (extra ? { ...request, ...extra } : request) as RequestInit);
}

/** Never in a browser, nor in a Node too old to have `getBuiltinModule`, whose `fetch` knows no proxy. */
function mayHaveProxy(): boolean {
  if (!globalThis.process?.getBuiltinModule) return false;
  return PROXY_VARIABLES.some((variable) => isHidden(variable) || process.env[variable]);
}

/** Deno's `fetch` obeys a variable even if the program may not read it. */
function isHidden(variable: string): boolean {
  return (
    typeof Deno !== "undefined" && Deno.permissions.querySync({ name: "env", variable }).state !== "granted"
  );
}
