/**
 * Drives keelmq at a URL or embedded in a directory, over one topic or many, or the bare server at `bare://`.
 * java/NetworkDriver.java and go/main.go do the same for the peers.
 */
import { Buffer } from "node:buffer";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, open } from "../src/index.ts";
import { MIB } from "../src/runtime/units.ts";
import { answerLines } from "./answer.ts";
import { connectBare } from "./bare/client.ts";
import { BODY_VARIANTS, bodiesOf } from "./bodies.ts";
import type { Connection } from "./log-client.ts";

const PAGE = 1000;
const PAGE_BYTES = 4 * MIB;
const INTERVAL_MS = 0.2;
/** Time for the receiver to get in place before the first send is due. */
const LEAD_MS = 50;

const [target = "", topicCount = "1"] = process.argv.slice(2);
const topics = Array.from({ length: Number(topicCount) }, (_, index) => `bench-${index}`);
await using driven = target.startsWith("bare:")
  ? connectBare(target.replace("bare:", "http:"))
  : await connectKeelmq();
const mq = driven.client;

/** What the latest command wrote, and where. */
let bodyAt = bodiesOf(1);
let written = 0;
let delaysMs = new Float64Array();
let ranges: { topic: string; from: number; count: number }[] = [];

async function connectKeelmq(): Promise<Connection> {
  const client = target.startsWith("http:")
    ? connect(target.split(","))
    : await open(target, { flush: "sync" });
  await Promise.all(topics.map((topic) => client.putTopic(topic, { queues: 1 })));
  return {
    client,
    mark: async (topic) => (await client.topic(topic)).queues[0]?.maxOffset ?? 0,
    commands: { position: async () => (await client.status()).positions.written },
    [Symbol.asyncDispose]: () => client.close(),
  };
}

async function begin(bytes: number): Promise<void> {
  bodyAt = bodiesOf(bytes);
  written = 0;
  ranges = await Promise.all(
    topics.map(async (topic) => ({ topic, from: await driven.mark(topic), count: 0 })),
  );
}

async function receive(visit: (body: Uint8Array) => void): Promise<void> {
  const limit = Math.min(PAGE, PAGE_BYTES / bodyAt(0).length);
  for (const { topic, from, count } of ranges) {
    for (let offset = from; offset < from + count; ) {
      const { messages, nextOffset } = await mq.read(topic, { offset, limit, wait: "20s" });
      if (messages.length === 0) throw new Error(`Nothing at ${offset} of ${topic}`);
      for (const { body } of messages) visit(body);
      offset = nextOffset;
    }
  }
}

/** Sends until the time is up or `most` are sent, then reads all back. Gives messages a second. */
async function send(bytes: number, batchSize: number, inFlight: number, most: number, ms: number) {
  await begin(bytes);
  let calls = 0;
  const startMs = performance.now();
  const write = async (): Promise<void> => {
    while (written < most && performance.now() - startMs < ms) {
      const range = ranges[calls++ % ranges.length] as (typeof ranges)[number];
      range.count += batchSize;
      if (batchSize === 1) await mq.send(range.topic, bodyAt(written++));
      else {
        const batch = [];
        while (batch.length < batchSize) batch.push({ body: bodyAt(written++) });
        await mq.sendBatch(range.topic, batch);
      }
    }
  };
  await Promise.all(Array.from({ length: inFlight }, write));
  const rate = (written * 1000) / (performance.now() - startMs);
  await read(0);
  return rate;
}

/** Reads what `send` wrote, at least once. Concurrent sends have no order, so it counts each variant. */
async function read(ms: number): Promise<number> {
  let spentMs = 0;
  let passes = 0;
  do {
    const seen = new Int32Array(BODY_VARIANTS);
    const startMs = performance.now();
    await receive((body) => {
      const variant = body[0] as number;
      if (Buffer.compare(body, bodyAt(variant)) !== 0) throw new Error("Wrong body");
      seen[variant] = (seen[variant] as number) + 1;
    });
    spentMs += performance.now() - startMs;
    passes++;
    if (seen.some((times, variant) => times !== Math.ceil((written - variant) / BODY_VARIANTS))) {
      throw new Error("A message is missing or repeated");
    }
  } while (spentMs < ms);
  return (passes * written * 1000) / spentMs;
}

/** Sends at a fixed rate, and keeps the times from when each send was due until its message was received. */
async function pace(bytes: number, count: number): Promise<number> {
  await begin(bytes);
  const range = ranges[0] as (typeof ranges)[number];
  range.count = count;
  delaysMs = new Float64Array(count);
  const startMs = performance.now() + LEAD_MS;
  const pending: Promise<unknown>[] = [
    receive((body) => {
      const n = new DataView(body.buffer, body.byteOffset).getUint32(0);
      if (delaysMs[n] !== 0 || Buffer.compare(body.subarray(4), bodyAt(n).subarray(4)) !== 0) {
        throw new Error(`Message ${n} is wrong or repeated`);
      }
      delaysMs[n] = performance.now() - startMs - n * INTERVAL_MS;
    }),
  ];
  for (let n = 0; n < count; n++) {
    while (performance.now() < startMs + n * INTERVAL_MS) await sleep(1);
    const body = bodyAt(n).slice();
    new DataView(body.buffer).setUint32(0, n);
    pending.push(mq.send(range.topic, body));
  }
  await Promise.all(pending);
  return delaysMs.sort().length;
}

await answerLines({
  ways: () => 1,
  way: (way) => way,
  send,
  read,
  pace,
  permille: (rank) => delaysMs[Math.floor((delaysMs.length * rank) / 1000)] as number,
  ...driven.commands,
});
