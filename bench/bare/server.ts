/**
 * The ceiling of the network rows: an HTTP server that encodes keelmq's records, flushes them in groups,
 * and gives them back as they are. It has one log of records of one size, and no queues or validation.
 * Takes a port and a directory.
 */
import { Buffer } from "node:buffer";
import { fdatasync, openSync, readSync, writeSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { promisify } from "node:util";
import { ID_PREFIX_DIGITS } from "../../src/api/record/ids.ts";
import { MIB } from "../../src/runtime/units.ts";
import { Draft, RecordEncoder } from "../../src/store/format/encoder.ts";
import { memoryOf } from "../../src/store/mapped/write-buffers.ts";

const [port = "", dir = ""] = process.argv.slice(2);
const file = openSync(join(dir, "log"), "w+");
const flushFile = promisify(fdatasync);
const encoder = new RecordEncoder("0".repeat(ID_PREFIX_DIGITS));
const destination = { topicBytes: new TextEncoder().encode("bench"), queueId: 0 };
const buffer = Buffer.alloc(8 * MIB);
const memory = memoryOf(buffer);

let recordBytes = 0;
let written = 0;
let flushed = 0;
let flushing = false;
let nextFlush = Promise.withResolvers<void>();

async function flushAll(): Promise<void> {
  flushing = true;
  while (flushed < written) {
    const count = written;
    await flushFile(file);
    flushed = count;
    nextFlush.resolve();
    nextFlush = Promise.withResolvers();
  }
  flushing = false;
}

async function untilFlushed(count: number): Promise<void> {
  while (flushed < count) await nextFlush.promise;
}

/** `bodies` are of one size, end to end. */
async function append(bodies: Uint8Array, bodyBytes: number): Promise<Response> {
  const draft = new Draft(bodies.subarray(0, bodyBytes));
  recordBytes = draft.size = draft.sizeUnder(destination.topicBytes.length);
  const [storedAt, position] = [Date.now(), written * recordBytes];
  let length = 0;
  for (let at = 0; at < bodies.length; at += bodyBytes, length += recordBytes) {
    draft.body = bodies.subarray(at, at + bodyBytes);
    draft.logOffset = position + length;
    draft.queueOffset = written++;
    encoder.encode(memory, length, draft, destination, storedAt, 0);
  }
  writeSync(file, buffer, 0, length, position);
  if (!flushing) void flushAll();
  await untilFlushed(written);
  return new Response(null, { status: 201 });
}

async function read(offset: number, limit: number): Promise<Response> {
  await untilFlushed(offset + 1);
  const records = Buffer.allocUnsafe(Math.min(limit, flushed - offset) * recordBytes);
  readSync(file, records, 0, records.length, offset * recordBytes);
  return new Response(records);
}

/** The next round overwrites this one's blocks, which a file system flushes faster than new ones. */
function rewind(): Response {
  written = flushed = 0;
  return new Response(null, { status: 204 });
}

Bun.serve({
  hostname: "127.0.0.1",
  port: Number(port),
  development: false,
  idleTimeout: 0,
  routes: {
    "/append/:bodyBytes": async (request) => append(await request.bytes(), Number(request.params.bodyBytes)),
    "/read/:offset/:limit": ({ params }) => read(Number(params.offset), Number(params.limit)),
    "/rewind": rewind,
  },
});
console.log("The bare server is ready");
