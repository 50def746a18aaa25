import type { Audit } from "../../access/audit.ts";
import { messageOf } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import { Rights } from "./acl.ts";
import { notSupported, REQUEST, RESPONSE, Refusal, responseCodeOf } from "./codes.ts";
import type { Answerer } from "./connection.ts";
import { FLAG, type Frame, type Reply } from "./frame.ts";
import type { Gate } from "./gate.ts";
import { ADMINISTRATION } from "./handlers/administration.ts";
import { CONSUMING } from "./handlers/consuming.ts";
import { GROUPS } from "./handlers/groups.ts";
import { LOOKUPS } from "./handlers/lookups.ts";
import { MEMBERSHIP } from "./handlers/membership.ts";
import { ROUTES } from "./handlers/routes.ts";
import { SENDING } from "./handlers/sending.ts";
import { STATISTICS } from "./handlers/statistics.ts";
import type { Context, Handlers } from "./request.ts";

const log = logger("remoting");

const HANDLERS: Handlers = {
  ...ROUTES,
  ...MEMBERSHIP,
  ...SENDING,
  ...CONSUMING,
  ...LOOKUPS,
  ...ADMINISTRATION,
  ...GROUPS,
  ...STATISTICS,
};

const NAMES: ReadonlyMap<number, string> = new Map(
  Object.entries(REQUEST).map(([name, code]) => [code, name]),
);

/** The requests whose caller is logged, each with the fields that say what it did. */
const AUDITED: Readonly<Record<number, readonly string[]>> = {
  [REQUEST.putTopic]: ["topic", "writeQueueNums"],
  [REQUEST.deleteTopic]: ["topic"],
  [REQUEST.deleteGroup]: ["groupName"],
  [REQUEST.resetOffsets]: ["topic", "group", "timestamp", "queueId", "offset"],
};

/** Checks each request's signature, runs its handler, and turns a failure into RocketMQ's code for it. */
export function dispatcher(
  { shards, members, traffic, clock }: Omit<Context, "connection" | "rights">,
  gate: Gate,
  audit: Audit,
): Answerer {
  const warned = new WeakSet<object>();
  return async (request, connection) => {
    try {
      const signed = gate.admit(request, connection);
      // Routes are given without a signature: a client would report a refusal as "no such topic". Its next request
      // shows the real cause.
      if (signed instanceof Refusal && request.code !== REQUEST.route) throw signed;
      const handler = HANDLERS[request.code];
      if (!handler) throw notSupported(request.code);
      const rights = signed instanceof Refusal ? Rights.NONE : signed;
      const reply = await handler(request, { connection, rights, shards, members, traffic, clock });
      const input = AUDITED[request.code]?.map((name) => [name, request.fields[name]]);
      if (input) audit.acted(gate.callerOf(request, connection), nameOf(request), Object.fromEntries(input));
      return reply;
    } catch (error) {
      const code = responseCodeOf(error);
      const reply = { code: code ?? RESPONSE.error, remark: messageOf(error) };
      const facts = { request: request.code, peer: connection.peerAddress, reason: reply.remark };
      const isSilent = isMisread(request, reply);
      if (code === undefined) log.error("Request {request} of {peer} failed: {reason}", { ...facts, error });
      else if (code === RESPONSE.noPermission)
        audit.refused(gate.callerOf(request, connection), nameOf(request), reply.remark);
      else if ((isSilent || request.flag & FLAG.oneWay) && !warned.has(connection)) {
        warned.add(connection);
        log.warn("Refused request {request} of {peer}, which cannot be told: {reason}", facts);
      }
      return isSilent ? undefined : reply;
    }
  };
}

function nameOf({ code }: Frame): string {
  return `RocketMQ's ${NAMES.get(code) ?? "request"}`;
}

/**
 * Refusals that a client would misread, and lose messages by. These get no answer, so it times out and tries
 * again.
 */
function isMisread({ code, language }: Frame, reply: Reply): boolean {
  // Go takes any answer to a send-back for success.
  if (code === REQUEST.sendBack) return language === "GO";
  // Java 4.9 takes any error for "no offset", and would then start at the queue's end.
  return code === REQUEST.queryOffset && reply.code === RESPONSE.notAvailable;
}
