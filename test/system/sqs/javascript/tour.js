/** The tour of ../expected.ts, with the JavaScript SDK. It checks the MD5 of each body. */
import { Buffer } from "node:buffer";
import process from "node:process";
import { QueueDoesNotExist, SQS } from "@aws-sdk/client-sqs";

const endpoint = process.env.AWS_ENDPOINT_URL;
const BODY = '<a href="x">&amp; é 日本 😀\r\n\t+%20 ]]></a>';
const ATTRIBUTES = {
  text: { DataType: "String", StringValue: "é <&>" },
  count: { DataType: "Number.int", StringValue: "42" },
  bytes: { DataType: "Binary", BinaryValue: Uint8Array.of(0, 1, 255) },
};

const sqs = new SQS({ endpoint });
const say = (...words) => console.log(words.join(" "));
const hex = (value) => Buffer.from(value).toString("hex");
const pathOf = (url) => url.replace(endpoint, "");
const idsOf = (entries) => entries.map(({ Id }) => Id).sort();

async function create(name, Attributes) {
  return (await sqs.createQueue({ QueueName: `javascript-${name}`, Attributes })).QueueUrl;
}

async function attribute(QueueUrl, name) {
  return (await sqs.getQueueAttributes({ QueueUrl, AttributeNames: [name] })).Attributes[name];
}

async function receive(QueueUrl, WaitTimeSeconds = 0) {
  const everything = { MessageAttributeNames: ["All"], MessageSystemAttributeNames: ["All"] };
  return (await sqs.receiveMessage({ QueueUrl, MaxNumberOfMessages: 10, WaitTimeSeconds, ...everything }))
    .Messages;
}

async function queues() {
  const url = await create("plain", { VisibilityTimeout: "600" });
  say("url", pathOf(url));
  say("listed", ...(await sqs.listQueues({ QueueNamePrefix: "javascript-p" })).QueueUrls.map(pathOf));
  say("timeout", await attribute(url, "VisibilityTimeout"));
  return url;
}

async function oneMessage(QueueUrl) {
  const sent = await sqs.sendMessage({ QueueUrl, MessageBody: BODY, MessageAttributes: ATTRIBUTES });
  say("sent", sent.MD5OfMessageBody, sent.MD5OfMessageAttributes);
  const [first] = await receive(QueueUrl);
  say("received", hex(first.Body), first.MD5OfMessageAttributes);
  for (const name of Object.keys(first.MessageAttributes).sort()) {
    const { DataType, StringValue, BinaryValue } = first.MessageAttributes[name];
    say("attribute", name, DataType, hex(BinaryValue ?? StringValue));
  }
  await sqs.changeMessageVisibility({ QueueUrl, ReceiptHandle: first.ReceiptHandle, VisibilityTimeout: 0 });
  const [again] = await receive(QueueUrl, 20);
  say(
    "again",
    again.Attributes.ApproximateReceiveCount,
    again.MessageId === sent.MessageId ? "same" : "other",
  );
  await sqs.deleteMessage({ QueueUrl, ReceiptHandle: again.ReceiptHandle });
  say("in flight", await attribute(QueueUrl, "ApproximateNumberOfMessagesNotVisible"));
}

async function fifoBatches() {
  const QueueUrl = await create("ordered.fifo", { FifoQueue: "true" });
  const Entries = Object.entries({ one: "a", two: "b", repeat: "a", three: "c" }).map(
    ([body, key], index) => ({
      Id: `e${index}`,
      MessageBody: body,
      MessageGroupId: "g",
      MessageDeduplicationId: key,
    }),
  );
  say("batch sent", ...idsOf((await sqs.sendMessageBatch({ QueueUrl, Entries })).Successful));
  const messages = await receive(QueueUrl);
  say("batch received", ...messages.map(({ Body }) => Body));
  const handles = messages.map(({ Body, ReceiptHandle }) => ({ Id: Body, ReceiptHandle }));
  handles.push({ Id: "bad", ReceiptHandle: "garbage" });
  const { Successful, Failed } = await sqs.deleteMessageBatch({ QueueUrl, Entries: handles });
  say("batch deleted", ...idsOf(Successful));
  for (const { Id, Code, SenderFault } of Failed)
    say("batch failed", Id, Code, SenderFault ? "sender" : "server");
}

async function errors(QueueUrl) {
  await sqs.deleteQueue({ QueueUrl });
  await sqs.getQueueUrl({ QueueName: "javascript-plain" }).catch((error) => {
    if (!(error instanceof QueueDoesNotExist)) throw error;
    say("missing", error.Code, error.$metadata.httpStatusCode);
  });
  const credentials = { accessKeyId: process.env.AWS_ACCESS_KEY_ID, secretAccessKey: "wrong" };
  await new SQS({ endpoint, credentials })
    .listQueues({})
    .catch((error) => say("wrong secret", error.name, error.$metadata.httpStatusCode));
}

const plain = await queues();
await oneMessage(plain);
await fifoBatches();
await errors(plain);
