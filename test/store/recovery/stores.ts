/** Small stores on real files, and ways to harm them. */
import { closeSync, openSync, readdirSync, readFileSync, writeSync } from "node:fs";
import { join } from "node:path";
import { offsetInId } from "../../../src/api/record/ids.ts";
import { segmentPath } from "../../../src/store/mapped/segment-names.ts";
import { openBroker } from "../../support/store.ts";

export const SEGMENT_BYTES = 8192;
export const SMALL = { segmentSize: SEGMENT_BYTES };
export const SMALL_QUEUES = { queueFileBytes: 200 };

export function bodyOf(n) {
  return `message ${n} ${"x".repeat(n % 50)}`;
}

/** Message `n` goes to queue `n % queues` of `t`, with the key `key${n}`. */
export async function fill(mq, count, queues = 1) {
  await mq.putTopic("t", { queues });
  const send = (n) => mq.send("t", bodyOf(n), { queue: n % queues, keys: [`key${n}`] });
  return Promise.all(Array.from({ length: count }, (_, n) => send(n)));
}

export async function writeStore(directory, count, queues = 1) {
  await using mq = await openBroker(directory, SMALL, SMALL_QUEUES);
  return await fill(mq, count, queues);
}

/** Where a sent message's record lies, and its bytes. */
export function positionOf(directory, { id }) {
  const logOffset = offsetInId(id);
  const position = logOffset % SEGMENT_BYTES;
  const file = segmentPath(join(directory, "commitlog"), logOffset - position);
  const rest = readFileSync(file).subarray(position);
  return { file, position, logOffset, bytes: rest.subarray(0, rest.readInt32BE(0)) };
}

export function overwrite(file, position, bytes) {
  const descriptor = openSync(file, "r+");
  writeSync(descriptor, bytes, 0, bytes.length, position);
  closeSync(descriptor);
}

export function filesIn(directory) {
  const entries = readdirSync(directory, { recursive: true, withFileTypes: true });
  return entries
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name))
    .sort();
}

/** Every topic and message, in a form to compare. */
export async function contentsOf(mq) {
  const topics = await mq.topics();
  const messages = [];
  for (const { name, queues } of topics) {
    for (const { queue } of queues) {
      const page = await mq.read(name, { queue, limit: 1000 });
      messages.push(...page.messages.map((message) => message.toJSON()));
    }
  }
  return { topics, messages };
}
