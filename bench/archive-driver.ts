/** Opens a store whose one topic has keyed messages, and reads it. */
import { ok, strictEqual } from "node:assert";
import process from "node:process";
import { connect, type Keelmq, open } from "../src/index.ts";
import { answerLines } from "./answer.ts";

const TOPIC = "kept";
const PAGE = 1000;

const [target = ""] = process.argv.slice(2);
let mq: Keelmq | undefined;

/** The milliseconds until the first message has been read. */
async function start(): Promise<number> {
  const startMs = performance.now();
  mq = target.startsWith("http:") ? connect(target) : await open(target, { cleanDelay: "1d" });
  strictEqual((await mq.read(TOPIC, { limit: 1 })).messages[0]?.offset, 0);
  return performance.now() - startMs;
}

/** Messages a second, over the whole topic. Each body begins with its offset. */
async function read(): Promise<number> {
  const startMs = performance.now();
  for (let offset = 0; ; ) {
    const { messages, maxOffset } = await (mq as Keelmq).read(TOPIC, { offset, limit: PAGE });
    ok(messages.length > 0, `Nothing at ${offset}`);
    for (const { body } of messages) ok(body[0] === offset++ % 256, "Wrong body");
    if (offset === maxOffset) return offset / ((performance.now() - startMs) / 1000);
  }
}

/** The mean milliseconds to find a key, drawn evenly from all. */
async function find(count: number): Promise<number> {
  const { messages: total } = await (mq as Keelmq).topic(TOPIC);
  const startMs = performance.now();
  for (let done = 0; done < count; done++) {
    const offset = Math.floor(Math.random() * total);
    strictEqual((await (mq as Keelmq).find(TOPIC, { key: `key-${offset}` })).messages[0]?.offset, offset);
  }
  return (performance.now() - startMs) / count;
}

await answerLines({ start, read, find });
await mq?.close();
