/** Requests of the Query protocol, which older SDKs speak: a form, in the URL or in the body. */
import { quote } from "../../runtime/errors.ts";
import { SqsError } from "../errors.ts";
import {
  type Decoded,
  invalidAction,
  isInt32,
  MOST_PARAMETERS,
  snsRefusal,
  tooManyParameters,
} from "./codec.ts";
import { type ActionName, type Dictionary, isActionName, SHAPES, type Shape } from "./shapes.ts";

/** As in `SendMessageBatchRequestEntry.1.MessageAttribute.1.Value.StringListValue.1`. */
const MOST_NAME_PARTS = 7;
const SNS_VERSION = "2010-03-31";
const SNS_ACTION = /^(Publish|Subscribe|Unsubscribe)|Topic|Subscription/;

export type Parameter = readonly [name: string, value: string];

/** The parameters whose names start alike, by the next part of the name. */
interface Branch {
  value?: string;
  parts?: Map<string, Branch>;
}

/** A byte-order mark can only be a mistake here, and is dropped. */
const utf8 = new TextDecoder("utf-8", { fatal: true });

/** Unlike `URLSearchParams`, it refuses bad bytes. Replacing them would store a message that was never sent. */
export function parseForm(form: string | Uint8Array): Parameter[] {
  if (form.length === 0) return [];
  try {
    const pairs = (typeof form === "string" ? form : utf8.decode(form)).split("&", MOST_PARAMETERS + 1);
    if (pairs.length > MOST_PARAMETERS) throw tooManyParameters();
    return pairs.filter(Boolean).map((pair) => {
      const at = pair.indexOf("=");
      return at === -1
        ? [unescaped(pair), ""]
        : [unescaped(pair.slice(0, at)), unescaped(pair.slice(at + 1))];
    });
  } catch (error) {
    if (error instanceof SqsError) throw error;
    throw new SqsError(
      "MalformedQueryString",
      "The parameters are not percent-encoded UTF-8; write a percent sign as %25, and binary data in base64",
    );
  }
}

function unescaped(text: string): string {
  const spaced = text.replaceAll("+", " ");
  return spaced.includes("%") ? decodeURIComponent(spaced) : spaced;
}

/** `queueUrl` is the request's own URL, if its path names a queue. Of two equal names, the later counts. */
export function decodeQuery(parameters: readonly Parameter[], queueUrl: string | undefined): Decoded {
  const root: Branch = {};
  if (queueUrl !== undefined) add(root, "QueueUrl", queueUrl);
  for (const [name, value] of parameters) add(root, name, value);
  const action = actionOf(root);
  if (queueUrl !== undefined && (action === "CreateQueue" || action === "ListQueues"))
    throw invalidAction(action);
  return { action, input: read(SHAPES[action].input, root, "") as Decoded["input"] };
}

function add(root: Branch, name: string, value: string): void {
  const parts = name.split(".", MOST_NAME_PARTS + 1);
  if (parts.length > MOST_NAME_PARTS) return;
  let branch = root;
  for (const part of parts) {
    branch.parts ??= new Map();
    const next = branch.parts.get(part) ?? {};
    branch.parts.set(part, next);
    branch = next;
  }
  branch.value = value;
}

function actionOf({ parts }: Branch): ActionName {
  const name = parts?.get("Action")?.value;
  if (!name) throw new SqsError("UnknownOperationException", "The request has no parameter Action");
  if (parts?.get("Version")?.value === SNS_VERSION) throw snsRefusal();
  if (isActionName(name)) return name;
  throw SNS_ACTION.test(name) ? snsRefusal() : invalidAction(name);
}

function read(shape: Shape, branch: Branch, name: string): unknown {
  if (shape === "string") return branch.value ?? "";
  if (typeof shape === "string") return scalarOf(shape, branch.value ?? "", name);
  if (shape.kind === "list") return itemsOf(branch).map((item) => read(shape.item, item, name));
  if (shape.kind === "map") return mapOf(shape, branch);
  const fields: Record<string, unknown> = {};
  for (const key in shape.members) {
    const member = shape.members[key] as Shape;
    const given = branch.parts?.get(
      typeof member === "string" || member.kind === "structure" ? key : member.queryName,
    );
    if (given && (typeof member !== "string" || given.value !== undefined))
      fields[key] = read(member, given, key);
  }
  return fields;
}

function scalarOf(shape: "integer" | "boolean", text: string, name: string): number | boolean {
  if (shape === "boolean" && (text === "true" || text === "false")) return text === "true";
  if (shape === "integer" && /^[+-]?\d+$/.test(text) && isInt32(Number(text))) return Number(text) | 0;
  throw new SqsError(
    "InvalidParameterValueException",
    `Value ${quote(text).slice(1, -1)} for parameter ${name} is invalid. Reason: It is not a valid ${shape}.`,
  );
}

/**
 * In the order of their numbers, which may have gaps. Old clients leave out the number of a lone item, as in
 * `AttributeName=All`, and botocore writes an empty list as `AttributeName=`.
 */
function itemsOf(branch: Branch): Branch[] {
  const numbered = [...(branch.parts ?? [])].filter(([part]) => /^\d+$/.test(part));
  if (numbered.length === 0) return branch.value || branch.parts ? [branch] : [];
  return numbered.sort(([a], [b]) => Number(a) - Number(b)).map(([, item]) => item);
}

function mapOf({ queryName, keyName, value }: Dictionary, branch: Branch): Record<string, unknown> {
  const map: Record<string, unknown> = Object.create(null);
  for (const [index, { parts }] of itemsOf(branch).entries()) {
    const key = parts?.get(keyName)?.value;
    if (key === undefined) {
      throw new SqsError(
        "MissingRequiredParameterException",
        `The request must contain the parameter ${queryName}.${index + 1}.${keyName}.`,
      );
    }
    map[key] = read(value, parts?.get("Value") ?? {}, queryName);
  }
  return map;
}
