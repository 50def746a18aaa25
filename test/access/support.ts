import { writeFileSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { open } from "../../src/index.ts";
import { scratchDir } from "../support/server.ts";

export const TOKENS = `
t-root
t-send      send
t-consume   consume
t-both      send,consume
t-mine      admin   mine,mine-*
t-read      read
t-monitor   monitor name=prometheus
t-billing   admin   groups=billing,mail-* name=billing
t-hook+/=   send    mine
`;

/** A broker that serves HTTP, by default with the tokens above. */
export async function startGuarded({ tokens = TOKENS, ...options } = {}) {
  const dir = scratchDir();
  const tokenFile = tokens ? join(dir.path, "tokens") : undefined;
  if (tokenFile) writeFileSync(tokenFile, tokens);
  const mq = await open(join(dir.path, "store"), { port: 0, flush: "async", tokenFile, ...options });
  return {
    mq,
    tokenFile,
    call: (token, method, path, { headers = {}, body = undefined } = {}) =>
      call(mq.url + path, method, { ...(token && { authorization: `Bearer ${token}` }), ...headers }, body),
    async [Symbol.asyncDispose]() {
      await mq.close();
      dir[Symbol.dispose]();
    },
  };
}

/** An event stream has no end, so only its first piece is read. */
export async function call(url, method, headers, body) {
  const response = await fetch(url, { method, headers, body });
  let text = "";
  if (response.headers.get("content-type") === "text/event-stream") await response.body?.cancel();
  else text = await response.text();
  return { status: response.status, headers: response.headers, text, json: () => JSON.parse(text) };
}

/** Not every `fetch` lets its caller set `Host`. */
export function statusUnderName(url, host, headers = {}) {
  return new Promise((resolve, reject) => {
    request(url, { headers: { host, ...headers }, agent: false }, (response) => {
      response.resume().on("end", () => resolve(response.statusCode));
    })
      .on("error", reject)
      .end();
  });
}
