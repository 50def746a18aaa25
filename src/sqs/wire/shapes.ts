/** The inputs and outputs of SQS's actions, as the JSON protocol has them. Both protocols are driven by this table. */

export type Scalar = "string" | "integer" | "boolean";

/** `queryName` is the singular that Query numbers in a request, and repeats in an answer. */
export interface List<Item = Shape> {
  readonly kind: "list";
  readonly queryName: string;
  readonly item: Item;
}

export interface Dictionary<Value = Shape> {
  readonly kind: "map";
  readonly queryName: string;
  readonly keyName: "Name" | "Key";
  readonly value: Value;
}

export interface Structure<Members = Readonly<Record<string, Shape>>> {
  readonly kind: "structure";
  readonly members: Members;
}

export type Shape = Scalar | ListShape | MapShape | StructureShape;
interface ListShape extends List<Shape> {}
interface MapShape extends Dictionary<Shape> {}
interface StructureShape extends Structure<{ readonly [name: string]: Shape }> {}

/** A decoded map has no prototype, so `__proto__` is a name like any other. Binary stays base64 text. */
export type ValueOf<S> = S extends Scalar
  ? { string: string; integer: number; boolean: boolean }[S]
  : S extends List<infer Item>
    ? readonly ValueOf<Item>[]
    : S extends Dictionary<infer Value>
      ? Readonly<Record<string, ValueOf<Value>>>
      : S extends Structure<infer Members>
        ? { readonly [Name in keyof Members]?: ValueOf<Members[Name]> | undefined }
        : never;

type Members = Readonly<Record<string, Shape>>;

function list<const Item extends Shape>(queryName: string, item: Item): List<Item> {
  return { kind: "list", queryName, item };
}

function map<const Value extends Shape>(
  queryName: string,
  value: Value,
  keyName: Dictionary["keyName"] = "Name",
): Dictionary<Value> {
  return { kind: "map", queryName, keyName, value };
}

function structure<const Given extends Members>(members: Given): Structure<Given> {
  return { kind: "structure", members };
}

function action<const Input extends Members, const Output extends Members>(
  input: Input,
  output: Output,
): { readonly input: Structure<Input>; readonly output: Structure<Output> } {
  return { input: structure(input), output: structure(output) };
}

function onQueue<const Input extends Members, const Output extends Members>(input: Input, output: Output) {
  return action({ QueueUrl: "string", ...input } as const, output);
}

function batch<const Input extends Members, const Output extends Members>(
  name: string,
  input: Input,
  output: Output,
) {
  return onQueue(
    { Entries: list(`${name}RequestEntry`, structure({ Id: "string", ...input } as const)) },
    {
      Successful: list(`${name}ResultEntry`, structure({ Id: "string", ...output } as const)),
      Failed: list("BatchResultErrorEntry", FAILED_ENTRY),
    },
  );
}

const FAILED_ENTRY = structure({ Id: "string", SenderFault: "boolean", Code: "string", Message: "string" });
const ATTRIBUTES = map("Attribute", "string");
const ATTRIBUTE_NAMES = list("AttributeName", "string");
const TAGS = map("Tag", "string", "Key");
const QUEUE_URLS = list("QueueUrl", "string");
const PAGE = { MaxResults: "integer", NextToken: "string" } as const;

/** AWS declares the two lists, and refuses a message that fills one. */
const ATTRIBUTE_VALUE = structure({
  StringValue: "string",
  BinaryValue: "string",
  StringListValues: list("StringListValue", "string"),
  BinaryListValues: list("BinaryListValue", "string"),
  DataType: "string",
});
const MESSAGE_ATTRIBUTES = map("MessageAttribute", ATTRIBUTE_VALUE);

const SEND = {
  MessageBody: "string",
  DelaySeconds: "integer",
  MessageAttributes: MESSAGE_ATTRIBUTES,
  MessageSystemAttributes: map("MessageSystemAttribute", ATTRIBUTE_VALUE),
  MessageGroupId: "string",
  MessageDeduplicationId: "string",
} as const;

const SENT = {
  MessageId: "string",
  MD5OfMessageBody: "string",
  MD5OfMessageAttributes: "string",
  MD5OfMessageSystemAttributes: "string",
  SequenceNumber: "string",
} as const;

const RECEIVE = {
  MaxNumberOfMessages: "integer",
  WaitTimeSeconds: "integer",
  VisibilityTimeout: "integer",
  AttributeNames: ATTRIBUTE_NAMES,
  MessageSystemAttributeNames: list("MessageSystemAttributeName", "string"),
  MessageAttributeNames: list("MessageAttributeName", "string"),
  ReceiveRequestAttemptId: "string",
} as const;

const MESSAGE = structure({
  MessageId: "string",
  ReceiptHandle: "string",
  MD5OfBody: "string",
  Body: "string",
  Attributes: ATTRIBUTES,
  MD5OfMessageAttributes: "string",
  MessageAttributes: MESSAGE_ATTRIBUTES,
});

const DELETE = { ReceiptHandle: "string" } as const;
const CHANGE = { ReceiptHandle: "string", VisibilityTimeout: "integer" } as const;
const MOVE = {
  SourceArn: "string",
  DestinationArn: "string",
  MaxNumberOfMessagesPerSecond: "integer",
} as const;

const MOVE_TASK = structure({
  TaskHandle: "string",
  Status: "string",
  ...MOVE,
  ApproximateNumberOfMessagesMoved: "integer",
  ApproximateNumberOfMessagesToMove: "integer",
  FailureReason: "string",
  StartedTimestamp: "integer",
});

export const SHAPES = {
  CreateQueue: action({ QueueName: "string", Attributes: ATTRIBUTES, tags: TAGS }, { QueueUrl: "string" }),
  GetQueueUrl: action({ QueueName: "string", QueueOwnerAWSAccountId: "string" }, { QueueUrl: "string" }),
  ListQueues: action({ QueueNamePrefix: "string", ...PAGE }, { QueueUrls: QUEUE_URLS, NextToken: "string" }),
  DeleteQueue: onQueue({}, {}),
  PurgeQueue: onQueue({}, {}),
  GetQueueAttributes: onQueue({ AttributeNames: ATTRIBUTE_NAMES }, { Attributes: ATTRIBUTES }),
  SetQueueAttributes: onQueue({ Attributes: ATTRIBUTES }, {}),
  SendMessage: onQueue(SEND, SENT),
  ReceiveMessage: onQueue(RECEIVE, { Messages: list("Message", MESSAGE) }),
  DeleteMessage: onQueue(DELETE, {}),
  ChangeMessageVisibility: onQueue(CHANGE, {}),
  SendMessageBatch: batch("SendMessageBatch", SEND, SENT),
  DeleteMessageBatch: batch("DeleteMessageBatch", DELETE, {}),
  ChangeMessageVisibilityBatch: batch("ChangeMessageVisibilityBatch", CHANGE, {}),
  TagQueue: onQueue({ Tags: TAGS }, {}),
  UntagQueue: onQueue({ TagKeys: list("TagKey", "string") }, {}),
  ListQueueTags: onQueue({}, { Tags: TAGS }),
  ListDeadLetterSourceQueues: onQueue(PAGE, { queueUrls: QUEUE_URLS, NextToken: "string" }),
  AddPermission: onQueue(
    { Label: "string", AWSAccountIds: list("AWSAccountId", "string"), Actions: list("ActionName", "string") },
    {},
  ),
  RemovePermission: onQueue({ Label: "string" }, {}),
  StartMessageMoveTask: action(MOVE, { TaskHandle: "string" }),
  ListMessageMoveTasks: action(
    { SourceArn: "string", MaxResults: "integer" },
    { Results: list("ListMessageMoveTasksResultEntry", MOVE_TASK) },
  ),
  CancelMessageMoveTask: action({ TaskHandle: "string" }, { ApproximateNumberOfMessagesMoved: "integer" }),
} as const;

export type ActionName = keyof typeof SHAPES;
export type InputOf<Name extends ActionName> = ValueOf<(typeof SHAPES)[Name]["input"]>;
export type OutputOf<Name extends ActionName> = ValueOf<(typeof SHAPES)[Name]["output"]>;

export function isActionName(name: string): name is ActionName {
  return Object.hasOwn(SHAPES, name);
}
