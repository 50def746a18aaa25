/** What a handler is given, and how it reads a request and words a reply. */
import * as v from "valibot";
import type { Clock } from "../../runtime/clock.ts";
import { quote } from "../../runtime/errors.ts";
import type { Rights } from "./acl.ts";
import { RESPONSE, Refusal } from "./codes.ts";
import type { Connection } from "./connection.ts";
import type { Fields, Frame, Reply } from "./frame.ts";
import type { Members } from "./members.ts";
import type { QueueName, Shards } from "./shards.ts";
import type { Traffic } from "./traffic.ts";

export interface Context {
  readonly connection: Connection;
  readonly rights: Rights;
  readonly shards: Shards;
  readonly members: Members;
  readonly traffic: Traffic;
  readonly clock: Clock;
}

/** Undefined leaves the request unanswered. */
export type Handler = (request: Frame, context: Context) => Reply | undefined | Promise<Reply | undefined>;

export type Handlers = Readonly<Record<number, Handler>>;

export const DONE: Reply = { code: RESPONSE.success };

export function text({ fields }: Frame, name: string): string {
  const value = fields[name];
  if (value === undefined) throw new Refusal(RESPONSE.error, `The request lacks the field ${name}`);
  return value;
}

/** A value above 2^53 is rounded, which does no harm to a time or a version. */
export function integer(request: Frame, name: string, otherwise?: number): number {
  if (otherwise !== undefined && !request.fields[name]) return otherwise;
  const digits = text(request, name);
  const value = Number(digits);
  if (Number.isInteger(value) && digits !== "") return value;
  throw new Refusal(RESPONSE.error, `The field ${name} is ${quote(digits)}, which is not an integer`);
}

export function optionalInteger(request: Frame, name: string): number | undefined {
  return request.fields[name] ? integer(request, name) : undefined;
}

export function bodyAs<T>({ body }: Frame, schema: v.GenericSchema<unknown, T>): T {
  try {
    return v.parse(schema, JSON.parse(body.toString()), { abortEarly: true });
  } catch (error) {
    const where = v.isValiError(error)
      ? `has a bad ${v.getDotPath(error.issues[0]) ?? "form"}`
      : "is not JSON";
    throw new Refusal(RESPONSE.error, `The request's body ${where}`);
  }
}

export function withFields(fields: Fields): Reply {
  return { code: RESPONSE.success, fields };
}

export function withJson(value: object): Reply {
  return { code: RESPONSE.success, body: [Buffer.from(JSON.stringify(value))] };
}

/** Java writes a queue that is a map's key as a bare object, which is not JSON. */
export function offsetTable(rows: readonly (readonly [QueueName, unknown])[], before = ""): Buffer[] {
  const pairs = rows.map(([queue, value]) => `${JSON.stringify(queue)}:${JSON.stringify(value)}`);
  return [Buffer.from(`{${before}"offsetTable":{${pairs.join(",")}}}`)];
}
