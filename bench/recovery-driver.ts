/** Fills a store with keyed messages, and finds them again. It speaks as store-driver.ts does. */
import process from "node:process";
import { createInterface } from "node:readline";
import { open } from "../src/index.ts";

const TOPIC = "bench";
const BATCH = 1000;
const WRITERS = 4;

const [dir = "", bodyBytes] = process.argv.slice(2);
const body = new Uint8Array(Number(bodyBytes)).fill(7);
let mq = await open(dir);
let written = (await mq.putTopic(TOPIC, { queues: 1 })).queues[0]?.maxOffset ?? 0;

async function fill(count: number): Promise<number> {
  const end = written + count;
  const write = async (): Promise<void> => {
    while (written < end) {
      const length = Math.min(BATCH, end - written);
      await mq.sendBatch(
        TOPIC,
        Array.from({ length }, () => ({ body, keys: [`key-${written++}`] })),
      );
    }
  };
  await Promise.all(Array.from({ length: WRITERS }, write));
  return written;
}

/** The mean milliseconds to find a key, drawn evenly from all. */
async function find(count: number): Promise<number> {
  const startMs = performance.now();
  for (let done = 0; done < count; done++) {
    const key = `key-${Math.floor(Math.random() * written)}`;
    const { messages } = await mq.find(TOPIC, { key });
    if (messages.length !== 1 || messages[0]?.keys[0] !== key) throw new Error(`Did not find ${key}`);
  }
  return (performance.now() - startMs) / count;
}

/** A clean stop takes a checkpoint. */
async function reopen(): Promise<number> {
  await mq.close();
  mq = await open(dir);
  return written;
}

console.log("0");
for await (const line of createInterface({ input: process.stdin })) {
  const [command, count] = line.split(" ");
  const obey = command === "fill" ? fill : command === "find" ? find : reopen;
  console.log(String(await obey(Number(count))));
}
await mq.close();
