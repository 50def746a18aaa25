/** The tour of expected.ts, with Debian's command line. */
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { BODY, hex } from "./expected.ts";
import { awscli } from "./programs.ts";
import { endpointAt, startClient } from "./support.ts";

const ATTRIBUTES = {
  text: { DataType: "String", StringValue: "é <&>" },
  count: { DataType: "Number.int", StringValue: "42" },
  bytes: { DataType: "Binary", BinaryValue: "AAH/" },
};

const idsOf = (entries) => entries.map(({ Id }) => Id).sort();

class Tour {
  lines = [];

  constructor(port) {
    this.port = port;
  }

  say(...words) {
    this.lines.push(words.join(" "));
  }

  async attempt(command, input, env = {}) {
    const flags = ["--debug", "--no-cli-pager", "--output=json", `--endpoint-url=${endpointAt(this.port)}`];
    const line = [...awscli(), ...flags, "sqs", command, "--cli-input-json", JSON.stringify(input)];
    const ended = await startClient(line, this.port, env).ended;
    const request = /Making request for .*/.exec(ended.stderr)?.[0] ?? ended.stderr;
    assert.match(
      request,
      /x-www-form-urlencoded.*'Action': /,
      `This awscli does not speak Query: ${request}`,
    );
    return ended;
  }

  async call(command, input) {
    const { code, stdout, stderr } = await this.attempt(command, input);
    assert.equal(code, 0, stderr.slice(-4000));
    return JSON.parse(stdout || "{}");
  }

  async refusal(command, input, env) {
    const { stderr } = await this.attempt(command, input, env);
    return [/An error occurred \((\S+)\)/, /HTTP\/1\.1" (\d+)/].map((pattern) => pattern.exec(stderr)?.[1]);
  }

  async create(name, Attributes) {
    return (await this.call("create-queue", { QueueName: `awscli-${name}`, Attributes })).QueueUrl;
  }

  async attribute(QueueUrl, name) {
    return (await this.call("get-queue-attributes", { QueueUrl, AttributeNames: [name] })).Attributes[name];
  }

  async receive(QueueUrl, WaitTimeSeconds = 0) {
    const everything = { MessageAttributeNames: ["All"], AttributeNames: ["All"], MaxNumberOfMessages: 10 };
    return (await this.call("receive-message", { QueueUrl, WaitTimeSeconds, ...everything })).Messages;
  }

  async queues() {
    const pathOf = (url) => url.replace(endpointAt(this.port), "");
    const url = await this.create("plain", { VisibilityTimeout: "600" });
    this.say("url", pathOf(url));
    this.say(
      "listed",
      ...(await this.call("list-queues", { QueueNamePrefix: "awscli-p" })).QueueUrls.map(pathOf),
    );
    this.say("timeout", await this.attribute(url, "VisibilityTimeout"));
    return url;
  }

  async oneMessage(QueueUrl) {
    const sent = await this.call("send-message", {
      QueueUrl,
      MessageBody: BODY,
      MessageAttributes: ATTRIBUTES,
    });
    this.say("sent", sent.MD5OfMessageBody, sent.MD5OfMessageAttributes);
    const [{ Body, MD5OfMessageAttributes, MessageAttributes, ReceiptHandle }] = await this.receive(QueueUrl);
    this.say("received", hex(Body), MD5OfMessageAttributes);
    for (const name of Object.keys(MessageAttributes).sort()) {
      const { DataType, StringValue, BinaryValue } = MessageAttributes[name];
      this.say("attribute", name, DataType, hex(StringValue ?? Buffer.from(BinaryValue, "base64")));
    }
    await this.call("change-message-visibility", { QueueUrl, ReceiptHandle, VisibilityTimeout: 0 });
    const [again] = await this.receive(QueueUrl, 20);
    this.say(
      "again",
      again.Attributes.ApproximateReceiveCount,
      again.MessageId === sent.MessageId ? "same" : "other",
    );
    await this.call("delete-message", { QueueUrl, ReceiptHandle: again.ReceiptHandle });
    this.say("in flight", await this.attribute(QueueUrl, "ApproximateNumberOfMessagesNotVisible"));
  }

  async fifoBatches() {
    const QueueUrl = await this.create("ordered.fifo", { FifoQueue: "true", VisibilityTimeout: "600" });
    const Entries = Object.entries({ one: "a", two: "b", repeat: "a", three: "c" }).map(
      ([body, key], index) => ({
        Id: `e${index}`,
        MessageBody: body,
        MessageGroupId: "g",
        MessageDeduplicationId: key,
      }),
    );
    this.say(
      "batch sent",
      ...idsOf((await this.call("send-message-batch", { QueueUrl, Entries })).Successful),
    );
    const messages = await this.receive(QueueUrl);
    this.say("batch received", ...messages.map(({ Body }) => Body));
    const handles = messages.map(({ Body, ReceiptHandle }) => ({ Id: Body, ReceiptHandle }));
    handles.push({ Id: "bad", ReceiptHandle: "garbage" });
    const { Successful, Failed } = await this.call("delete-message-batch", { QueueUrl, Entries: handles });
    this.say("batch deleted", ...idsOf(Successful));
    for (const { Id, Code, SenderFault } of Failed)
      this.say("batch failed", Id, Code, SenderFault ? "sender" : "server");
  }

  async errors(QueueUrl) {
    await this.call("delete-queue", { QueueUrl });
    this.say("missing", ...(await this.refusal("get-queue-url", { QueueName: "awscli-plain" })));
    this.say("wrong secret", ...(await this.refusal("list-queues", {}, { AWS_SECRET_ACCESS_KEY: "wrong" })));
  }
}

/** Each of its commands is checked to speak Query. */
export async function awscliTour(port) {
  const tour = new Tour(port);
  const plain = await tour.queues();
  await tour.oneMessage(plain);
  await tour.fifoBatches();
  await tour.errors(plain);
  return tour.lines;
}
