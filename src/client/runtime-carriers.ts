/**
 * Chooses how requests travel on each runtime, since `fetch` does not always meet two needs. A long poll must not make
 * other requests queue, and a request to loopback or to a peer must not go through the environment's proxy.
 */
import { KIB } from "../runtime/units.ts";
import type { Carrier } from "./carrier.ts";
import { nodeHttp } from "./node-http.ts";
import { isLoopback, PROXY_VARIABLES, proxyFor } from "./proxies.ts";
import { sockets } from "./sockets.ts";

export type Fetch = (url: string, init: RequestInit) => Promise<Response> | Response;

export interface Carriers {
  /** For a request that is answered as soon as its work is done. */
  readonly prompt: Carrier;
  /** For one that the server may keep open while it waits. */
  readonly longPoll: Carrier;
}

declare const Deno: {
  createHttpClient(options: { http2: boolean }): object;
  permissions: { querySync(permission: { name: "env"; variable: string }): { state: string } };
};

/** Half of what Bun runs at once, so that a program with a broker in it keeps the rest. */
const MOST_PEER_FETCHES = 128;
let peerFetches = 0;
/** A larger body gains more from `fetch`, which writes it on another thread, than it loses on the way there. */
const LARGEST_SOCKET_BODY_BYTES = 256 * KIB;
/** A burst of calls goes on to `fetch`, which queues them, and so does not use up the process's open files. */
const MOST_PROMPT_SOCKETS = 64;
let promptSockets = 0;

/** Looked up at each call, and never called as a method, which a browser refuses. */
const globalFetch: Fetch = (url, init) => fetch(url, init);
/** The runtime's own, unless the program replaced it before it loaded this module. */
const nativeFetch =
  /^function fetch\(\) \{\s+\[native code\]/.test(String(globalThis.fetch)) &&
  fetch.name === "fetch" &&
  fetch;
let denoHttp1Client: object | undefined;

/** A `fetch` that the caller gave carries everything, since it may add what the server demands. */
export function carriersToBroker(server: URL, given: Fetch | undefined): Carriers {
  return carriersTo(server, isLoopback(server), given);
}

/** No request to a peer may queue behind another: a send that is passed on waits for the follower's next request. */
export function carriersToPeer(server: URL): Carriers {
  const { prompt, longPoll } = carriersTo(server, true, undefined);
  if (typeof Bun === "undefined") return only(longPoll);
  return {
    longPoll,
    // A follower that always copied over `node:http` would use a third more CPU.
    async prompt(url, request) {
      if (peerFetches >= MOST_PEER_FETCHES) return longPoll(url, request);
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
  return { prompt, longPoll: fetchWith(globalFetch, { client: denoHttp1Client }) };
}

/** Bun's `fetch` runs 256 requests at once in the whole process, and queues the rest. */
function onBun(server: URL, isDirect: boolean, given: Fetch | undefined): Carriers {
  const byFetch = fetchWith(given ?? globalFetch, isDirect ? { proxy: false } : undefined);
  if (given) return only(byFetch);
  const proxyNow = (): string | undefined => (isDirect ? undefined : proxyFor(server, process.env));
  const bySocket = server.protocol === "http:" ? sockets(server) : undefined;
  return {
    async prompt(url, request) {
      const isSmall = (request.body?.length ?? 0) <= LARGEST_SOCKET_BODY_BYTES;
      // A program that has replaced `fetch` expects to see these calls.
      const mayBypass =
        promptSockets < MOST_PROMPT_SOCKETS && fetch === nativeFetch && proxyNow() === undefined;
      if (!(bySocket && isSmall && mayBypass)) return byFetch(url, request);
      promptSockets++;
      try {
        return await bySocket(url, request);
      } finally {
        promptSockets--;
      }
    },
    longPoll(url, request) {
      const proxy = proxyNow();
      if (proxy === undefined) return (bySocket ?? nodeHttp(server))(url, request);
      // An agent would ignore a proxy of another kind, and go round it. `fetch` refuses the request.
      return (/^https?:/i.test(proxy) ? nodeHttp(server, proxy) : byFetch)(url, request);
    },
  };
}

function only(carrier: Carrier): Carriers {
  return { prompt: carrier, longPoll: carrier };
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
