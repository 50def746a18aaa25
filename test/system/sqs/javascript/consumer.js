/** sqs-consumer on 25 messages, of which one fails at first and one outlasts a heartbeat. Prints what it saw. */
import { EventEmitter, once } from "node:events";
import process from "node:process";
import { SQS } from "@aws-sdk/client-sqs";
import { Consumer } from "sqs-consumer";

const BODIES = ["fails once", "slow", ...Array.from({ length: 23 }, (_, index) => `quick ${index}`)];

const sqs = new SQS({ endpoint: process.env.AWS_ENDPOINT_URL });
const { QueueUrl } = await sqs.createQueue({ QueueName: "sqs-consumer" });

const progress = new EventEmitter();
sqs.middlewareStack.add((next) => async (call) => {
  const answer = await next(call);
  if (call.input.ReceiptHandle && call.input.VisibilityTimeout > 0) progress.emit("heartbeat");
  return answer;
});

const seen = { deliveries: [], errors: [], processed: 0 };
const consumer = Consumer.create({
  sqs,
  queueUrl: QueueUrl,
  batchSize: 10,
  visibilityTimeout: 600,
  heartbeatInterval: 1,
  terminateVisibilityTimeout: true,
  messageSystemAttributeNames: ["ApproximateReceiveCount"],
  async handleMessage(message) {
    const count = message.Attributes.ApproximateReceiveCount;
    seen.deliveries.push(`${message.Body}: ${count}`);
    if (message.Body === "fails once" && count === "1") throw new Error("not yet");
    if (message.Body === "slow") await once(progress, "heartbeat");
    return message;
  },
});
consumer.on("error", (error) => seen.errors.push(error.message));
consumer.on("processing_error", (error) => seen.errors.push(error.message));
consumer.on("message_processed", () => {
  if (++seen.processed === BODIES.length) progress.emit("done");
});

const done = once(progress, "done");
consumer.start();
for (const MessageBody of BODIES) await sqs.sendMessage({ QueueUrl, MessageBody });
await done;
consumer.stop({ abort: true });
console.log(JSON.stringify(seen));
