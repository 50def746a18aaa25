/** Sends messages to an SQS server, receives them and deletes them, a step for each command. Takes its URL. */
import { deepStrictEqual, equal, ok } from "node:assert";
import { hash } from "node:crypto";
import process from "node:process";
import { KIB } from "../src/runtime/units.ts";
import { answerLines } from "./answer.ts";
import { BODY_VARIANTS } from "./bodies.ts";
import { SqsClient } from "./sqs-client.ts";

interface Message {
  readonly Body: string;
  readonly MD5OfBody: string;
  readonly ReceiptHandle: string;
}

const IN_FLIGHT = 64;
const NUMBER_DIGITS = 8;
const MOST_EMPTY_RECEIVES = 10_000;
const COUNTS = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"];

const fillers = Array.from({ length: BODY_VARIANTS }, (_, variant) =>
  hash("sha256", String(variant))
    .repeat(KIB / 64)
    .slice(NUMBER_DIGITS),
);
const bodyOf = (n: number): string => String(n).padStart(NUMBER_DIGITS, "0") + fillers[n % BODY_VARIANTS];

const sqs = new SqsClient(process.argv[2] as string);
let queueCount = 0;
let QueueUrl = await newQueue();
let received: Message[] = [];

async function newQueue(): Promise<string> {
  const input = { QueueName: `bench-${queueCount++}`, Attributes: { VisibilityTimeout: "3600" } };
  return (await sqs.call<{ QueueUrl: string }>("CreateQueue", input)).QueueUrl;
}

/** Shares `count` messages out among calls of `perCall`, and gives their rate. */
async function timed(
  count: number,
  perCall: number,
  call: (first: number, size: number) => Promise<void>,
): Promise<number> {
  let next = 0;
  const keepCalling = async (): Promise<void> => {
    while (next < count) {
      const first = next;
      next += perCall;
      await call(first, Math.min(perCall, count - first));
    }
  };
  const startMs = performance.now();
  await Promise.all(Array.from({ length: IN_FLIGHT }, keepCalling));
  return count / ((performance.now() - startMs) / 1000);
}

/** Calls the single action or its batch, for each message's `entry`. */
function timedEntries(
  action: string,
  count: number,
  perCall: number,
  entry: (n: number) => object,
): Promise<number> {
  return timed(count, perCall, async (first, size) => {
    if (perCall === 1) return sqs.call(action, { QueueUrl, ...entry(first) });
    const Entries = Array.from({ length: size }, (_, index) => ({
      Id: String(index),
      ...entry(first + index),
    }));
    const { Successful } = await sqs.call<{ Successful?: unknown[] }>(`${action}Batch`, {
      QueueUrl,
      Entries,
    });
    equal(Successful?.length, size, `Entries of ${action}Batch failed`);
  });
}

function send(perCall: number, count: number): Promise<number> {
  return timedEntries("SendMessage", count, perCall, (n) => ({ MessageBody: bodyOf(n) }));
}

async function receive(perCall: number, count: number): Promise<number> {
  received = [];
  let empty = 0;
  const rate = await timed(count, perCall, async (_, size) => {
    for (let left = size; left > 0; ) {
      const input = { QueueUrl, MaxNumberOfMessages: left };
      const { Messages = [] } = await sqs.call<{ Messages?: Message[] }>("ReceiveMessage", input);
      ok(Messages.length > 0 || ++empty < MOST_EMPTY_RECEIVES, "Messages are missing");
      received.push(...Messages);
      left -= Messages.length;
    }
  });
  const inOrder = received.toSorted((a, b) => (a.Body < b.Body ? -1 : 1));
  const wrong = inOrder.findIndex(
    ({ Body, MD5OfBody }, n) => Body !== bodyOf(n) || MD5OfBody !== hash("md5", Body),
  );
  equal(wrong, -1, `Message ${wrong} is wrong, lost or repeated`);
  return rate;
}

async function remove(perCall: number, count: number): Promise<number> {
  const rate = await timedEntries("DeleteMessage", count, perCall, (n) => ({
    ReceiptHandle: received[n]?.ReceiptHandle,
  }));
  const { Attributes } = await sqs.call<{ Attributes: object }>("GetQueueAttributes", {
    QueueUrl,
    AttributeNames: COUNTS,
  });
  deepStrictEqual(Object.values(Attributes), ["0", "0"], "Messages are left");
  // With every round on one queue, ElasticMQ answers 503 after a few minutes.
  await sqs.call("DeleteQueue", { QueueUrl });
  QueueUrl = await newQueue();
  return rate;
}

await answerLines({ send, receive, delete: remove });
