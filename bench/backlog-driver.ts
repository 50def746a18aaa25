/** Fills a store with messages that carry idempotency keys, and with timers. It speaks as store-driver.ts does. */
import process from "node:process";
import { createInterface } from "node:readline";
import { type BatchMessage, open } from "../src/index.ts";
import { BACKLOG, backlogMessage } from "./backlog-messages.ts";

const BATCH = 1000;
const WRITERS = 4;
const DAY_MS = 86_400_000;

const [dir = ""] = process.argv.slice(2);
let mq = await open(dir);
await mq.putGroup(BACKLOG.topic, BACKLOG.group);
let written = (await mq.topic(BACKLOG.topic)).queues[0]?.maxOffset ?? 0;

async function send(count: number, next: () => BatchMessage): Promise<void> {
  let left = count;
  const write = async (): Promise<void> => {
    while (left > 0) {
      const length = Math.min(BATCH, left);
      left -= length;
      await mq.sendBatch(BACKLOG.topic, Array.from({ length }, next));
    }
  };
  await Promise.all(Array.from({ length: WRITERS }, write));
}

function timer(): BatchMessage {
  return { body: BACKLOG.body, delay: Math.round(DAY_MS * (1 + 90 * Math.random())) };
}

console.log("0");
for await (const line of createInterface({ input: process.stdin })) {
  const [command, count] = line.split(" ");
  if (command === "fill") await send(Number(count), () => backlogMessage(written++));
  else if (command === "timers") await send(Number(count), timer);
  else {
    // A clean stop takes a checkpoint.
    await mq.close();
    mq = await open(dir);
  }
  console.log(String(written));
}
await mq.close();
