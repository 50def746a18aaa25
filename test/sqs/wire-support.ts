/** A client for the tests of the wire, which says exactly which bytes go out. It shares no code with the server. */
import { createHash, createHmac } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import * as http from "node:http";
import * as https from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { Audit } from "../../src/access/audit.ts";
import { open } from "../../src/index.ts";
import { systemClock } from "../../src/runtime/clock.ts";
import { BrowserGuard } from "../../src/sqs/wire/browsers.ts";
import { Endpoint } from "../../src/sqs/wire/endpoint.ts";
import { Gate } from "../../src/sqs/wire/gate.ts";
import { WaitingRequests } from "../../src/transport/waiting-requests.ts";
import { scratchDir } from "../support/server.ts";

export const JSON_TYPE = "application/x-amz-json-1.0";
export const FORM_TYPE = "application/x-www-form-urlencoded";

export const secretOf = (id) => `${id}/made+up/0123456789abcdef=`;

/** Each line is an id and what follows the secret. */
export const keyFileOf = (...lines) =>
  lines.map((line) => line.replace(/^\S+/, (id) => `${id} ${secretOf(id)}`)).join("\n");

export function json(action, input = {}, path = "/") {
  const headers = { "content-type": JSON_TYPE, "x-amz-target": `AmazonSQS.${action}` };
  return { method: "POST", path, headers, body: JSON.stringify(input) };
}

export function form(parameters, path = "/") {
  return {
    method: "POST",
    path,
    headers: { "content-type": FORM_TYPE },
    body: `${new URLSearchParams(parameters)}`,
  };
}

export function get(parameters, path = "/") {
  return { method: "GET", path: `${path}?${new URLSearchParams(parameters)}`, headers: {} };
}

export const withHeaders = (request, headers) => ({
  ...request,
  headers: { ...request.headers, ...headers },
});

const sha256 = (data) => createHash("sha256").update(data).digest("hex");
const hmac = (key, data) => createHmac("sha256", key).update(data).digest();
const strictly = (value) =>
  Array.from(new TextEncoder().encode(value), (byte) => {
    const character = String.fromCharCode(byte);
    return /[\w.~-]/.test(character) ? character : `%${byte.toString(16).toUpperCase().padStart(2, "0")}`;
  }).join("");
const order = (a, b) => (a < b ? -1 : Number(a > b));

/** With `expires`, the signature goes into the URL. The request must have its `host`. */
export function sign(request, options) {
  const { id, secret = secretOf(id), region = "us-east-1", service = "sqs", at = Date.now() } = options;
  const { expires, unsigned = [] } = options;
  const time = new Date(at).toISOString().replace(/[-:]|\.\d+/g, "");
  const scope = [options.date ?? time.slice(0, 8), region, service, "aws4_request"];
  const credential = [id, ...scope].join("/");
  const headers = { ...request.headers, ...(expires === undefined && { "x-amz-date": time }) };
  const names = Object.keys(headers)
    .filter((name) => !unsigned.includes(name))
    .sort();
  const [path, query] = request.path.split("?");
  const parameters = new URLSearchParams(query);
  if (expires !== undefined) {
    const added = {
      Algorithm: "AWS4-HMAC-SHA256",
      Credential: credential,
      Date: time,
      Expires: expires,
      SignedHeaders: names.join(";"),
    };
    for (const [name, value] of Object.entries(added)) parameters.append(`X-Amz-${name}`, value);
  }
  const pairs = Array.from(parameters, (pair) => pair.map(strictly));
  const valueOfHeader = (name) => [headers[name]].flat().map((value) => value.trim().replace(/ +/g, " "));
  const canonical = [
    request.method,
    path.split("/").map(strictly).join("/"),
    pairs
      .sort((a, b) => order(a[0], b[0]) || order(a[1], b[1]))
      .map((pair) => pair.join("="))
      .join("&"),
    names.map((name) => `${name}:${valueOfHeader(name).join(",")}\n`).join(""),
    names.join(";"),
    sha256(request.body ?? ""),
  ];
  const signed = ["AWS4-HMAC-SHA256", time, scope.join("/"), sha256(canonical.join("\n"))].join("\n");
  const signature = hmac(scope.reduce(hmac, `AWS4${secret}`), signed).toString("hex");
  if (expires !== undefined)
    return { ...request, path: `${path}?${parameters}&X-Amz-Signature=${signature}` };
  const authorization = `AWS4-HMAC-SHA256 Credential=${credential}, SignedHeaders=${names.join(";")}, Signature=${signature}`;
  return { ...request, headers: { ...headers, authorization } };
}

function answerOf(status, headers, body) {
  const code = headers["x-amzn-query-error"]?.split(";")[0] ?? /<Code>(.*?)</.exec(body)?.[1];
  return {
    status,
    headers,
    text: body,
    code,
    outcome: `${status} ${code ?? ""}`.trim(),
    json: () => JSON.parse(body),
  };
}

/** Not through `fetch`, which may keep its caller from setting `Host` and a browser's headers. */
export function clientOf(address, tls = undefined) {
  const [host, port] = address.split(":");
  const send = async ({ method, path, headers, body }) => {
    const asking = (tls ? https : http).request({ host, port, method, path, headers, agent: false, ...tls });
    const [response] = await once(asking.end(body), "response");
    return answerOf(response.statusCode, response.headers, await text(response));
  };
  const signed = (request, options) =>
    sign({ ...request, headers: { host: address, ...request.headers } }, options);
  return {
    address,
    send,
    signed,
    sendAs: (id, request, options = {}) => send(signed(request, { id, ...options })),
  };
}

/** A broker that serves SQS. `keys` is the text of its key file. */
export async function startSqs({ keys = undefined, ...options } = {}) {
  const dir = scratchDir();
  const sqsKeys = keys === undefined ? undefined : join(dir.path, "keys");
  if (sqsKeys) writeFileSync(sqsKeys, keys);
  const mq = await open(join(dir.path, "store"), {
    port: 0,
    sqsPort: 0,
    flush: "async",
    sqsKeys,
    ...options,
  });
  return {
    mq,
    sqsKeys,
    ...clientOf(mq.sqs[0]),
    async [Symbol.asyncDispose]() {
      await mq.close();
      dir[Symbol.dispose]();
    },
  };
}

/** The wire alone, with no socket, and with `run` in place of the actions. */
export function bareEndpoint(run, { keys = undefined, clock = systemClock } = {}) {
  const endpoint = new Endpoint({
    gate: new Gate(keys, clock),
    audit: new Audit(systemClock),
    waiting: new WaitingRequests(undefined),
    browsers: new BrowserGuard([], [], keys !== undefined),
    originOf: (host) => `http://${host}`,
    run: async (...args) => run(...args),
  });
  const respond = ({ method, path, headers, body }) =>
    endpoint.fetch(
      new Request(`http://${headers.host ?? "localhost"}${path}`, { method, headers, body, duplex: "half" }),
      {},
    );
  return {
    respond,
    async send(request) {
      const response = await respond(request);
      return answerOf(response.status, Object.fromEntries(response.headers), await response.text());
    },
  };
}

const XML_CHARACTERS = /^[\t\n\r\x20-\uD7FF\uE000-\uFFFD\u{10000}-\u{10FFFF}]*$/u;
const XML_TOKEN = /<(\/?)(\w+)(?: xmlns="[^"<]*")?(\/?)>|((?:[^<>&]|&(?:amp|lt|gt|quot|#xD);)+)/y;
const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"', "#xD": "\r" };

/** Throws on all that is not well formed, and turns line ends into line feeds, as a real parser does. */
export function parseXml(xml) {
  if (!XML_CHARACTERS.test(xml)) throw new Error("A character that XML cannot carry");
  const source = xml.replace('<?xml version="1.0"?>', "").replace(/\r\n?/g, "\n");
  const path = [{ children: [] }];
  for (XML_TOKEN.lastIndex = 0; XML_TOKEN.lastIndex < source.length; ) {
    const [token, closes, name, isEmpty, characters] = XML_TOKEN.exec(source) ?? [];
    if (token === undefined || (closes && path.pop().name !== name)) throw new Error(`Malformed: ${xml}`);
    if (characters) path.at(-1).text += characters.replace(/&(.+?);/g, (_, entity) => ENTITIES[entity]);
    else if (!closes) {
      const element = { name, text: "", children: [] };
      path.at(-1).children.push(element);
      if (!isEmpty) path.push(element);
    }
  }
  if (path.length !== 1 || path[0].children.length !== 1) throw new Error(`Not one element: ${xml}`);
  return path[0].children[0];
}

/** The text of every element with this name. */
export function textsIn({ name, text, children }, wanted) {
  return name === wanted ? [text] : children.flatMap((child) => textsIn(child, wanted));
}
