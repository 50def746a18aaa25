/** Answers of the Query protocol: XML, or the same in JSON for a caller that asks with `Accept`. */
import type { SqsError } from "../errors.ts";
import type { Encoder } from "./codec.ts";
import { type ActionName, SHAPES, type Shape } from "./shapes.ts";

const PROLOG = '<?xml version="1.0"?>';
const NAMESPACE = 'xmlns="http://queue.amazonaws.com/doc/2012-11-05/"';

/** A parser would turn a bare carriage return into a line feed, and the body's MD5 would fail. */
const ENTITIES: Readonly<Record<string, string>> = {
  "&": "&amp;",
  "<": "&lt;",
  ">": "&gt;",
  '"': "&quot;",
  "\r": "&#xD;",
};
/** Those, and the characters that XML cannot carry in any form. No message has one, but a tag or an error may. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: they are what it looks for
const SPECIAL = /[&<>"\x00-\x08\x0B-\x1F\uFFFE\uFFFF]/g;

/** AWS's JSON form of an answer spells these two lists in its own way. */
const JSON_NAMES: Readonly<Record<string, string>> = { Messages: "messages", QueueUrls: "queueUrls" };

type Fields = Readonly<Record<string, unknown>>;

export const XML_ENCODER: Encoder = {
  contentType: "text/xml",
  result(action, output, requestId) {
    const result = hasResult(action) ? xmlOf(SHAPES[action].output, `${action}Result`, output) : "";
    const metadata = `<ResponseMetadata><RequestId>${requestId}</RequestId></ResponseMetadata>`;
    return `${PROLOG}<${action}Response ${NAMESPACE}>${result}${metadata}</${action}Response>`;
  },
  error(error, requestId) {
    if (error.errorName === "UnknownOperationException") return "<UnknownOperationException/>";
    const members = Object.entries(membersOf(error)).map(([name, text]) => xmlOf("string", name, text));
    const content = `<Error>${members.join("")}<Detail/></Error><RequestId>${requestId}</RequestId>`;
    return `${PROLOG}<ErrorResponse ${NAMESPACE}>${content}</ErrorResponse>`;
  },
};

export const QUERY_JSON_ENCODER: Encoder = {
  contentType: "application/json",
  result: (action, output, RequestId) =>
    JSON.stringify({
      [`${action}Response`]: {
        ...(hasResult(action) && { [`${action}Result`]: jsonOf(SHAPES[action].output, output) }),
        ResponseMetadata: { RequestId },
      },
    }),
  error: (error, RequestId) => JSON.stringify({ Error: membersOf(error), RequestId }),
};

function hasResult(action: ActionName): boolean {
  return Object.keys(SHAPES[action].output.members).length > 0;
}

function membersOf({ errorName, code, message, isSenderFault }: SqsError): Record<string, string> {
  const isMissingQueue = errorName === "QueueDoesNotExist";
  return {
    Type: isSenderFault ? "Sender" : "Receiver",
    Code: code,
    Message: isMissingQueue ? "The specified queue does not exist for this wsdl version." : message,
  };
}

/** Names come only from the shapes. Whatever a user wrote, a map's key included, is escaped text. */
function xmlOf(shape: Shape, name: string, value: unknown): string {
  if (value === undefined) return "";
  if (typeof shape === "string") return `<${name}>${escaped(String(value))}</${name}>`;
  let xml = "";
  if (shape.kind === "list") {
    for (const item of value as unknown[]) xml += xmlOf(shape.item, shape.queryName, item);
    return xml;
  }
  const fields = value as Fields;
  if (shape.kind === "map") {
    for (const key in fields) {
      const entry = xmlOf("string", shape.keyName, key) + xmlOf(shape.value, "Value", fields[key]);
      xml += `<${shape.queryName}>${entry}</${shape.queryName}>`;
    }
    return xml;
  }
  for (const key in shape.members) xml += xmlOf(shape.members[key] as Shape, key, fields[key]);
  return xml === "" ? `<${name}/>` : `<${name}>${xml}</${name}>`;
}

function escaped(text: string): string {
  return text.replace(SPECIAL, (character) => ENTITIES[character] ?? "\uFFFD").toWellFormed();
}

/** A map is a list of entries, as in XML, and whatever is absent or empty is null. */
function jsonOf(shape: Shape, value: unknown): unknown {
  if (typeof shape === "string" || value === undefined) return value ?? null;
  const fields = value as Fields;
  if (shape.kind === "structure") {
    const members = Object.entries(shape.members);
    return Object.fromEntries(
      members.map(([key, each]) => [JSON_NAMES[key] ?? key, jsonOf(each, fields[key])]),
    );
  }
  const items = Object.entries(fields).map(([key, each]) =>
    shape.kind === "list"
      ? jsonOf(shape.item, each)
      : { [shape.keyName]: key, Value: jsonOf(shape.value, each) },
  );
  return items.length > 0 ? items : null;
}
