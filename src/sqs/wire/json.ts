/** The JSON 1.0 protocol, which AWS's SDKs speak since November 2023. */
import { escapeControls, messageOf, quote } from "../../runtime/errors.ts";
import { endOfString } from "../../transport/json-text.ts";
import { SqsError } from "../errors.ts";
import {
  type Decoded,
  type Encoder,
  invalidAction,
  isInt32,
  MOST_PARAMETERS,
  snsRefusal,
  tooManyParameters,
} from "./codec.ts";
import { type ActionName, isActionName, SHAPES, type Shape } from "./shapes.ts";

const TARGET_PREFIX = "AmazonSQS.";

/** AWS leaves out every empty list but these, and programs read them without looking. */
const KEPT_EMPTY: Partial<Record<ActionName, string>> = {
  DeleteMessageBatch: "Failed",
  ChangeMessageVisibilityBatch: "Failed",
  ListDeadLetterSourceQueues: "queueUrls",
};

type Fields = Record<string, unknown>;

const utf8 = new TextDecoder("utf-8", { fatal: true });

/** `target` is the header `X-Amz-Target`. Members that the action lacks are ignored, and null counts as absent. */
export function decodeJson(target: string | null, body: Uint8Array): Decoded {
  const action = actionOf(target);
  const input = read(SHAPES[action].input, body.length === 0 ? {} : parse(body), "The body");
  return { action, input: input as Decoded["input"] };
}

function actionOf(target: string | null): ActionName {
  if (!target) {
    throw new SqsError(
      "UnknownOperationException",
      `The request names no action; add a header like X-Amz-Target: ${TARGET_PREFIX}ListQueues`,
    );
  }
  if (!target.startsWith(TARGET_PREFIX))
    throw /^Amazon(SNS|SimpleNotification)/.test(target) ? snsRefusal() : invalidAction(target);
  const name = target.slice(TARGET_PREFIX.length);
  if (isActionName(name)) return name;
  throw invalidAction(name);
}

function parse(body: Uint8Array): unknown {
  try {
    const json = utf8.decode(body);
    if (json.length > MOST_PARAMETERS) checkCount(json);
    return JSON.parse(json);
  } catch (error) {
    if (error instanceof SqsError) throw error;
    const reason = escapeControls(messageOf(error).slice(0, 200));
    throw new SqsError("SerializationException", `The body is not JSON in UTF-8 (${reason})`);
  }
}

function checkCount(json: string): void {
  let values = 0;
  for (let at = 0; at < json.length; at++) {
    const character = json[at];
    if (character === '"') at = endOfString(json, at);
    else if ((character === "," || character === "[" || character === "{") && ++values > MOST_PARAMETERS)
      throw tooManyParameters();
  }
}

function read(shape: Shape, value: unknown, name: string): unknown {
  if (typeof shape === "string") {
    if (shape === "integer" ? isInt32(value) : typeof value === shape) return value;
    throw mismatch(name, value, shape === "integer" ? "an integer of 32 bits" : `a ${shape}`);
  }
  if (shape.kind === "list") {
    if (!Array.isArray(value)) throw mismatch(name, value, "a list");
    return value.map((item) => read(shape.item, item, shape.queryName));
  }
  if (typeof value !== "object" || value === null || Array.isArray(value))
    throw mismatch(name, value, "an object");
  const given = value as Fields;
  const fields: Fields = shape.kind === "map" ? Object.create(null) : {};
  for (const key in given) {
    const member = given[key];
    if (member === null) continue;
    if (shape.kind === "structure") {
      if (Object.hasOwn(shape.members, key)) fields[key] = read(shape.members[key] as Shape, member, key);
    } else if (shape.queryName === "Attribute" && typeof member !== "object") {
      // Some SDKs pass on a queue's attributes as the program typed them, as in `DelaySeconds: 5`.
      fields[key] = String(member);
    } else fields[key] = read(shape.value, member, shape.queryName);
  }
  return fields;
}

function mismatch(name: string, value: unknown, wanted: string): SqsError {
  const container = Array.isArray(value) ? "a list" : "an object";
  const found = typeof value === "object" && value !== null ? container : quote(value);
  return new SqsError("SerializationException", `${name} is ${found}, and must be ${wanted}`);
}

export const JSON_ENCODER: Encoder = {
  contentType: "application/x-amz-json-1.0",
  result(action, output) {
    const members = withoutEmpty(SHAPES[action].output, output) as Fields;
    const kept = KEPT_EMPTY[action];
    return JSON.stringify(kept && !members[kept] ? { ...members, [kept]: [] } : members);
  },
  error: ({ errorName, message }) => JSON.stringify({ __type: `com.amazonaws.sqs#${errorName}`, message }),
};

/** Undefined for an empty list or map. It copies only what it must change, which is usually nothing. */
function withoutEmpty(shape: Shape, value: unknown): unknown {
  if (typeof shape === "string" || value === undefined) return value;
  if (shape.kind === "list") {
    const items = value as unknown[];
    let kept = items;
    for (let at = 0; at < items.length; at++) {
      const item = withoutEmpty(shape.item, items[at]);
      if (item === items[at]) continue;
      if (kept === items) kept = [...items];
      kept[at] = item;
    }
    return kept.length === 0 ? undefined : kept;
  }
  let fields = value as Fields;
  let isEmptyMap = shape.kind === "map";
  for (const key in fields) {
    isEmptyMap = false;
    const member = fields[key];
    if (typeof member !== "object") continue;
    const kept = withoutEmpty(shape.kind === "map" ? shape.value : (shape.members[key] as Shape), member);
    if (kept !== member) fields = { ...fields, [key]: kept };
  }
  return isEmptyMap ? undefined : fields;
}
