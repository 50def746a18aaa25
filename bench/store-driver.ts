/**
 * Drives keelmq through `open()` on whichever runtime starts it. Each line of input is a command and a
 * count, and is answered with a number. java/StoreDriver.java does the same for RocketMQ.
 */
import { Buffer } from "node:buffer";
import process from "node:process";
import { measure } from "mitata";
import { open } from "../src/index.ts";
import { answerLines } from "./answer.ts";
import { BODY_VARIANTS, bodiesOf } from "./bodies.ts";

const TOPIC = "bench";
const SLICES = 8;
const PAGE = 100;

const [dir = "", flush, writeMode, ...numbers] = process.argv.slice(2);
const [segmentSize, bodyBytes, batchSize, writers] = numbers.map(Number) as [number, number, number, number];

const bodyAt = bodiesOf(bodyBytes);
const batches = Array.from({ length: BODY_VARIANTS }, (_, first) =>
  Array.from({ length: batchSize }, (_, index) => ({ body: bodyAt(first + index) })),
);

const mq = await open(dir, {
  flush: flush as "sync" | "async",
  writeMode: writeMode as "mapped" | "buffered",
  segmentSize,
});
await mq.putTopic(TOPIC, { queues: 1 });
let written = 0;
let verified = 0;

async function append(count: number): Promise<void> {
  const end = written + count;
  const write = async (): Promise<void> => {
    while (written < end) {
      const offset = written;
      written += batchSize;
      if (batchSize === 1) await mq.send(TOPIC, bodyAt(offset));
      else await mq.sendBatch(TOPIC, batches[offset % BODY_VARIANTS] ?? []);
    }
  };
  await Promise.all(Array.from({ length: writers }, write));
}

async function read(from: number, count: number, compare: boolean): Promise<void> {
  for (let offset = from; offset < from + count; ) {
    const limit = Math.min(PAGE, from + count - offset);
    const { messages } = await mq.read(TOPIC, compare ? { offset, limit, wait: "10s" } : { offset, limit });
    if (messages.length === 0) throw new Error(`Nothing at ${offset}`);
    for (const { body } of messages) {
      const expected = bodyAt(offset++);
      if (compare ? Buffer.compare(body, expected) !== 0 : body[0] !== expected[0]) {
        throw new Error(`Wrong body at ${offset - 1}`);
      }
    }
  }
}

/** Messages a second. mitata runs one slice untimed; with so few samples it drops no outlier. */
async function rate(count: number, work: (from: number, count: number) => Promise<void>): Promise<number> {
  const each = count / SLICES;
  let slice = 0;
  const options = { min_samples: SLICES, max_samples: SLICES, warmup_threshold: 0, gc: false };
  const { avg: nanoseconds } = await measure(() => work((slice++ % SLICES) * each, each), options);
  return (each * 1e9) / nanoseconds;
}

const readRate = (count: number): Promise<number> => rate(count, (from, each) => read(from, each, false));

await answerLines({
  append: (count) => rate(count, (_, each) => append(each)),
  read: readRate,
  decode: readRate,
  fill: (count) => append(count).then(() => written),
  async verify(): Promise<number> {
    await read(verified, written - verified, true);
    verified = written;
    return written;
  },
});
await mq.close();
