/** A small SQS client for both wire protocols. It shares no code with src/sqs, so that their mistakes cannot cancel. */
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";

export const PROTOCOLS = ["json", "query"];
export const ACCOUNT = "000000000000";
export const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;
export const JSON_TYPE = "application/x-amz-json-1.0";
export const FORM_TYPE = "application/x-www-form-urlencoded; charset=utf-8";
export const INVALID = "InvalidParameterValueException";
export const MISSING = "MissingRequiredParameterException";

const NAMESPACE = "http://queue.amazonaws.com/doc/2012-11-05/";
const OLD = "AWS.SimpleQueueService.";

/** The code and the status that go with each error's name. */
const ERRORS = {
  QueueDoesNotExist: [`${OLD}NonExistentQueue`, 400],
  QueueNameExists: ["QueueAlreadyExists", 400],
  QueueDeletedRecently: [`${OLD}QueueDeletedRecently`, 400],
  [INVALID]: ["InvalidParameterValue", 400],
  [MISSING]: ["MissingParameter", 400],
  InvalidAttributeName: ["InvalidAttributeName", 400],
  InvalidAttributeValue: ["InvalidAttributeValue", 400],
  InvalidMessageContents: ["InvalidMessageContents", 400],
  ReceiptHandleIsInvalid: ["ReceiptHandleIsInvalid", 404],
  EmptyBatchRequest: [`${OLD}EmptyBatchRequest`, 400],
  TooManyEntriesInBatchRequest: [`${OLD}TooManyEntriesInBatchRequest`, 400],
  BatchEntryIdsNotDistinct: [`${OLD}BatchEntryIdsNotDistinct`, 400],
  InvalidBatchEntryId: [`${OLD}InvalidBatchEntryId`, 400],
  BatchRequestTooLong: [`${OLD}BatchRequestTooLong`, 400],
  PurgeQueueInProgress: [`${OLD}PurgeQueueInProgress`, 403],
  OverLimit: ["OverLimit", 403],
  ResourceNotFoundException: ["ResourceNotFoundException", 404],
  InvalidAction: ["InvalidAction", 400],
  ServiceUnavailable: ["ServiceUnavailable", 503],
};

export const text = (StringValue, DataType = "String") => ({ DataType, StringValue });
export const binary = (bytes, DataType = "Binary") => ({
  DataType,
  BinaryValue: Buffer.from(bytes).toString("base64"),
});
export const bodies = (messages) => messages.map(({ Body }) => Body);
export const numbered = (count, prefix = "m") => Array.from({ length: count }, (_, n) => `${prefix}${n}`);
export const arnOf = (name) => `arn:aws:sqs:us-east-1:${ACCOUNT}:${name}`;
export const redriveTo = ({ arn }, maxReceiveCount = 1) => ({
  RedrivePolicy: JSON.stringify({ deadLetterTargetArn: arn, maxReceiveCount }),
});
export const md5 = (data) => createHash("md5").update(data).digest("hex");

export function md5OfAttributes(attributes = {}) {
  const names = Object.keys(attributes).sort();
  const sized = (bytes) => [Buffer.from(bytes.length.toString(16).padStart(8, "0"), "hex"), bytes];
  const parts = names.flatMap((name) => {
    const { DataType, StringValue, BinaryValue } = attributes[name];
    const isText = StringValue !== undefined;
    const value = isText ? Buffer.from(StringValue) : Buffer.from(BinaryValue, "base64");
    return [sized(Buffer.from(name)), sized(Buffer.from(DataType)), Buffer.of(isText ? 1 : 2), sized(value)];
  });
  return names.length > 0 ? md5(Buffer.concat(parts.flat())) : undefined;
}

/** Fails unless the call is refused with this error: its code, its status, and under JSON its name. */
export async function refused(call, name, what = undefined) {
  const error = await call.then(
    (output) =>
      assert.fail(`${what ?? "The call"} gave ${JSON.stringify(output)?.slice(0, 300)}, not ${name}`),
    (failure) => (failure instanceof Refusal ? failure : Promise.reject(failure)),
  );
  const { code, status, type = name } = error;
  assert.deepEqual({ what, error: [type, code, status] }, { what, error: [name, ...ERRORS[name]] });
  return error;
}

/** `type` is the error's name, which only JSON carries. */
export class Refusal extends Error {
  constructor({ message, fault, ...fields }) {
    super(`${fields.code}: ${message}`);
    Object.assign(this, fields);
    assert.equal(fault, fields.status < 500 ? "Sender" : "Receiver");
    assert.ok(message, `${fields.code} came without a message`);
  }
}

const QUERY_LISTS = {
  AttributeNames: "AttributeName",
  MessageSystemAttributeNames: "MessageSystemAttributeName",
  MessageAttributeNames: "MessageAttributeName",
  TagKeys: "TagKey",
  AWSAccountIds: "AWSAccountId",
  Actions: "ActionName",
};
const QUERY_MAPS = {
  Attributes: ["Attribute", "Name"],
  MessageAttributes: ["MessageAttribute", "Name"],
  MessageSystemAttributes: ["MessageSystemAttribute", "Name"],
  tags: ["Tag", "Key"],
  Tags: ["Tag", "Key"],
};

export function formOf(action, input) {
  const form = new URLSearchParams({ Action: action, Version: "2012-11-05" });
  const put = (path, value) => {
    if (typeof value !== "object") return form.append(path, value);
    for (const [name, member] of Object.entries(value)) {
      if (member === undefined) continue;
      const [singular = QUERY_LISTS[name], key] = QUERY_MAPS[name] ?? [];
      const at = (last) => (path ? `${path}.${last}` : last);
      const items = key ? Object.entries(member).map(([each, Value]) => ({ [key]: each, Value })) : member;
      if (!Array.isArray(items)) put(at(name), member);
      else
        for (const [n, item] of items.entries())
          put(at(`${singular ?? `${action}RequestEntry`}.${n + 1}`), item);
    }
  };
  put("", input);
  return form.toString();
}

const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'" };
const NOT_XML = /[^\t\n\r\x20-\ud7ff\ue000-\ufffd\u{10000}-\u{10ffff}]/u;

function unescaped(raw) {
  assert.doesNotMatch(raw, /&(?!(amp|lt|gt|quot|apos|#\d+|#x[0-9a-fA-F]+);)|>/);
  // Like every conforming parser, it turns a carriage return that was not escaped into a line feed.
  const value = raw
    .replace(/\r\n?/g, "\n")
    .replace(/&(#?)(\w+);/g, (_, isNumber, name) =>
      isNumber ? String.fromCodePoint(Number(`0${name}`)) : ENTITIES[name],
    );
  assert.doesNotMatch(value, NOT_XML);
  return value;
}

/** Gives the root element, and fails on XML that is not well formed. */
export function parseXml(xml) {
  const open = [{ children: [], text: "" }];
  const source = xml.replace(/^<\?xml[^>]*\?>\s*/, "");
  let read = 0;
  for (const [token, closing, name, xmlns, empty] of source.matchAll(
    /<(\/?)(\w+)(?: xmlns="([^"]*)")? ?(\/?)>|[^<]+/gy,
  )) {
    read += token.length;
    if (!name) open.at(-1).text = unescaped(token);
    else if (closing) assert.equal(open.pop().name, name);
    else {
      const element = { name, xmlns, children: [], text: "" };
      open.at(-1).children.push(element);
      if (!empty) open.push(element);
    }
  }
  assert.deepEqual([read, open.length, open[0].children.length], [source.length, 1, 1], "It is not XML");
  return open[0].children[0];
}

const namesIn = ({ children }) => children.map(({ name }) => name);
const child = ({ children }, wanted) => children.find(({ name }) => name === wanted);

const XML_MAPS = {
  Attribute: ["Attributes", "Name"],
  MessageAttribute: ["MessageAttributes", "Name"],
  Tag: ["Tags", "Key"],
};
const XML_LISTS = {
  "ListQueuesResult.QueueUrl": "QueueUrls",
  "ListDeadLetterSourceQueuesResult.QueueUrl": "queueUrls",
  "ReceiveMessageResult.Message": "Messages",
  "ListMessageMoveTasksResult.ListMessageMoveTasksResultEntry": "Results",
  ...Object.fromEntries(
    ["SendMessageBatch", "DeleteMessageBatch", "ChangeMessageVisibilityBatch"].flatMap((action) => [
      [`${action}Result.${action}ResultEntry`, "Successful"],
      [`${action}Result.BatchResultErrorEntry`, "Failed"],
    ]),
  ),
};
const NOT_TEXT =
  /^(SenderFault|ApproximateNumberOfMessages(Moved|ToMove)|MaxNumberOfMessagesPerSecond|StartedTimestamp)$/;

/** An element as the JSON protocol would have it. */
function outputOf(parent) {
  const plain = (element) =>
    element.children.length > 0
      ? outputOf(element)
      : NOT_TEXT.test(element.name)
        ? JSON.parse(element.text)
        : element.text;
  const output = {};
  for (const element of parent.children) {
    const [map, key] = XML_MAPS[element.name] ?? [];
    const list = XML_LISTS[`${parent.name}.${element.name}`];
    if (map) output[map] = { ...output[map], [child(element, key).text]: plain(child(element, "Value")) };
    else if (list) output[list] = [...(output[list] ?? []), plain(element)];
    else output[element.name] = plain(element);
  }
  return output;
}

function readQuery(action, { status, headers }, body) {
  assert.match(headers.get("content-type"), /^text\/xml/);
  const root = parseXml(body);
  if (status !== 200) {
    assert.deepEqual([root.name, ...namesIn(root)], ["ErrorResponse", "Error", "RequestId"]);
    assert.deepEqual(namesIn(child(root, "Error")), ["Type", "Code", "Message", "Detail"]);
    const { Error: error, RequestId } = outputOf(root);
    assert.equal(RequestId, headers.get("x-amzn-requestid"));
    throw new Refusal({ status, code: error.Code, fault: error.Type, message: error.Message });
  }
  assert.deepEqual([root.name, root.xmlns], [`${action}Response`, NAMESPACE]);
  const result = child(root, `${action}Result`);
  assert.deepEqual(namesIn(root), [...(result ? [result.name] : []), "ResponseMetadata"]);
  assert.deepEqual(outputOf(root.children.at(-1)), { RequestId: headers.get("x-amzn-requestid") });
  return result ? outputOf(result) : {};
}

function readJson(_action, { status, headers }, body) {
  assert.equal(headers.get("content-type"), JSON_TYPE);
  const output = JSON.parse(body);
  if (status === 200) return output;
  const [namespace, type] = output.__type.split("#");
  assert.equal(namespace, "com.amazonaws.sqs");
  const [code, fault] = headers.get("x-amzn-query-error").split(";");
  throw new Refusal({ status, type, code, fault, message: output.message });
}

/** Whatever a `QueueUrl` says, it connects only to `address`. */
export class Sqs {
  static #made = 0;

  constructor(address, protocol) {
    Object.assign(this, { address, protocol });
  }

  /** What `fetch` needs for a call. */
  encode(action, input, headers = {}) {
    const isJson = this.protocol === "json";
    const own = isJson
      ? { "content-type": JSON_TYPE, "x-amz-target": `AmazonSQS.${action}` }
      : { "content-type": FORM_TYPE };
    const body = isJson ? JSON.stringify(input) : formOf(action, input);
    return { method: "POST", headers: { ...own, ...headers }, body };
  }

  async decode(action, response) {
    const body = await response.text();
    assert.match(response.headers.get("x-amzn-requestid") ?? `none, with ${body}`, UUID);
    return (this.protocol === "json" ? readJson : readQuery)(action, response, body);
  }

  async call(action, input = {}, { path = "/", headers = {}, signal = undefined } = {}) {
    const request = { ...this.encode(action, input, headers), signal };
    return this.decode(action, await fetch(`http://${this.address}${path}`, request));
  }

  /** A name that no other test has used, and that no other starts with. */
  newName() {
    return `q${++Sqs.#made}x`;
  }

  /** Makes no call. */
  named(name) {
    return new Queue(this, name);
  }

  async queue(Attributes = undefined, QueueName = this.newName()) {
    await this.call("CreateQueue", { QueueName, Attributes });
    return this.named(QueueName);
  }

  fifo(attributes = {}, name = `${this.newName()}.fifo`) {
    return this.queue({ FifoQueue: "true", ...attributes }, name);
  }
}

function checkSent(input, sent) {
  assert.match(sent.MessageId, UUID);
  assert.equal(sent.MD5OfMessageBody, md5(input.MessageBody));
  assert.equal(sent.MD5OfMessageAttributes, md5OfAttributes(input.MessageAttributes));
  assert.equal(sent.MD5OfMessageSystemAttributes, md5OfAttributes(input.MessageSystemAttributes));
  return sent;
}

/** As SDKs do, it checks the id and the digests of every message that it sends or receives. */
class Queue {
  constructor(sqs, name) {
    Object.assign(this, { sqs, name, arn: arnOf(name) });
  }

  get url() {
    return `http://${this.sqs.address}/${ACCOUNT}/${this.name}`;
  }

  call(action, input = {}, options = {}) {
    return this.sqs.call(action, { QueueUrl: this.url, ...input }, options);
  }

  async send(MessageBody, rest = {}, options = {}) {
    const input = { MessageBody, ...rest };
    return checkSent(input, await this.call("SendMessage", input, options));
  }

  /** Entries get the ids "0", "1" and so on, unless they have their own. */
  async batch(action, entries) {
    const Entries = entries.map((entry, n) => ({ Id: String(n), ...entry }));
    const { Successful = [], Failed = [] } = await this.call(action, { Entries });
    if (action === "SendMessageBatch")
      for (const sent of Successful)
        checkSent(
          Entries.find(({ Id }) => Id === sent.Id),
          sent,
        );
    return { Successful, Failed };
  }

  /** For a FIFO queue, a body's first letter is its group, and the whole is its deduplication id. */
  async fill(texts) {
    const ids = (body) => ({ MessageGroupId: body[0], MessageDeduplicationId: body });
    const entries = texts.map((body) => ({
      MessageBody: body,
      ...(this.name.endsWith(".fifo") && ids(body)),
    }));
    const sent = [];
    for (let from = 0; from < entries.length; from += 10) {
      const { Successful, Failed } = await this.batch("SendMessageBatch", entries.slice(from, from + 10));
      assert.deepEqual(Failed, []);
      sent.push(...Successful);
    }
    return sent;
  }

  /** Up to ten messages with all their attributes, unless `input` says otherwise. */
  async receive(input = {}, options = {}) {
    const all = {
      MaxNumberOfMessages: 10,
      AttributeNames: ["All"],
      MessageAttributeNames: ["All"],
      ...input,
    };
    const { Messages = [] } = await this.call("ReceiveMessage", all, options);
    for (const message of Messages) {
      assert.match(message.MessageId, UUID);
      assert.equal(message.MD5OfBody, md5(message.Body));
      assert.equal(message.MD5OfMessageAttributes, md5OfAttributes(message.MessageAttributes));
    }
    return Messages;
  }

  async receiveOne(input = {}) {
    const messages = await this.receive({ MaxNumberOfMessages: 1, ...input });
    assert.equal(messages.length, 1, `${this.name} gave no message`);
    return messages[0];
  }

  /** The bodies that one receive gives. */
  async take(input = {}) {
    return bodies(await this.receive(input));
  }

  delete({ ReceiptHandle }) {
    return this.call("DeleteMessage", { ReceiptHandle });
  }

  hide({ ReceiptHandle }, VisibilityTimeout) {
    return this.call("ChangeMessageVisibility", { ReceiptHandle, VisibilityTimeout });
  }

  set(Attributes) {
    return this.call("SetQueueAttributes", { Attributes });
  }

  async attributes(AttributeNames = ["All"]) {
    return (await this.call("GetQueueAttributes", { AttributeNames })).Attributes ?? {};
  }

  /** How many are ready, in flight and delayed. */
  async counts() {
    const all = await this.attributes();
    return ["", "NotVisible", "Delayed"].map((kind) => Number(all[`ApproximateNumberOfMessages${kind}`]));
  }

  async moveTasks(MaxResults = undefined) {
    return (await this.sqs.call("ListMessageMoveTasks", { SourceArn: this.arn, MaxResults })).Results ?? [];
  }

  startMove(input = {}) {
    return this.sqs.call("StartMessageMoveTask", { SourceArn: this.arn, ...input });
  }
}
