/**
 * Carries requests over `node:http`, each on a connection of its own for as long as it lasts. The modules come from
 * `process`, and not by an import, which a bundler for browsers would have to resolve.
 */
import type { Agent } from "node:http";
import type { ConnectionOptions } from "node:tls";
import { answerOf, type Carrier } from "./carrier.ts";

/** Shorter than servers and load balancers wait, so that no request meets a connection as it closes. */
const IDLE_CONNECTION_MS = 30_000;
/** Thousands of long polls can end together, and each is made again at once. */
const MOST_IDLE_CONNECTIONS = 8192;
const AGENTS_KEPT = 16;

/** By protocol and proxy. They serve every client in the process, and an idle connection keeps no process alive. */
const agents = new Map<string, Agent>();

/** It goes through `proxy` or through none, whatever the environment says. */
export function nodeHttp({ protocol }: URL, proxy?: string): Carrier {
  const { request } = process.getBuiltinModule(protocol === "https:" ? "node:https" : "node:http");
  const agent = agentFor(protocol, proxy);
  return (url, { method, headers, body, signal }) =>
    new Promise((resolve, reject) => {
      const outgoing = request(url, { method, headers, agent }, (incoming) => {
        const chunks: Uint8Array[] = [];
        incoming.on("data", (chunk: Uint8Array) => chunks.push(chunk));
        incoming.on("end", () =>
          resolve(
            answerOf(incoming.statusCode ?? 0, (name) => incoming.headers[name]?.toString() ?? null, chunks),
          ),
        );
        incoming.on("error", reject);
      });
      // The `signal` option would not end a request that is still waiting for a proxy's tunnel.
      signal.addEventListener("abort", () => {
        reject(signal.reason);
        outgoing.destroy();
      });
      outgoing.on("error", reject).end(body);
    });
}

function agentFor(protocol: string, proxy: string | undefined): Agent {
  const key = `${protocol} ${proxy}`;
  const known = agents.get(key);
  if (known) return known;
  const isTls = protocol === "https:";
  const agent = new (process.getBuiltinModule(isTls ? "node:https" : "node:http").Agent)({
    keepAlive: true,
    timeout: IDLE_CONNECTION_MS,
    maxFreeSockets: MOST_IDLE_CONNECTIONS,
    // Without this, even an agent of our own follows the environment on Deno.
    proxyEnv: proxy === undefined ? {} : { HTTP_PROXY: proxy, HTTPS_PROXY: proxy },
  });
  // Deno's own way to connect needs `--allow-sys`, which a program that only calls a broker has not been given.
  if (isTls && proxy === undefined)
    agent.createConnection = (options) =>
      process.getBuiltinModule("node:tls").connect(options as ConnectionOptions);
  if (agents.size >= AGENTS_KEPT) agents.clear();
  agents.set(key, agent);
  return agent;
}
