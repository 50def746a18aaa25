/**
 * The ceiling of an append: a loop that encodes whole records into a buffer and writes it to a file.
 * It has no queue, no promise and no flush. It takes the arguments and commands of store-driver.ts.
 */
import { Buffer } from "node:buffer";
import { openSync, readSync, writeSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { HEADER } from "../../src/api/record/fields.ts";
import { ID_PREFIX_DIGITS } from "../../src/api/record/ids.ts";
import { KIB } from "../../src/runtime/units.ts";
import { Draft, RecordEncoder } from "../../src/store/format/encoder.ts";
import { memoryOf } from "../../src/store/mapped/write-buffers.ts";
import { answerLines } from "../answer.ts";
import { bodiesOf } from "../bodies.ts";

const [dir = "", , , , bodyBytes] = process.argv.slice(2);
const bodyAt = bodiesOf(Number(bodyBytes));
const file = openSync(join(dir, "log"), "w+");
const encoder = new RecordEncoder("0".repeat(ID_PREFIX_DIGITS));
const destination = { topicBytes: new TextEncoder().encode("bench"), queueId: 0 };
const draft = new Draft(bodyAt(0));
draft.size = draft.sizeUnder(destination.topicBytes.length);
const recordsPerWrite = Math.ceil((256 * KIB) / draft.size);
const buffer = Buffer.alloc(recordsPerWrite * draft.size);
const memory = memoryOf(buffer);
let written = 0;
let verified = 0;

function append(count: number): number {
  const startMs = performance.now();
  for (const end = written + count; written < end; ) {
    const storedAt = Date.now();
    const length = Math.min(recordsPerWrite, end - written) * draft.size;
    for (let at = 0; at < length; at += draft.size) {
      draft.body = bodyAt(written);
      draft.logOffset = written * draft.size;
      draft.queueOffset = written++;
      encoder.encode(memory, at, draft, destination, storedAt, 0);
    }
    writeSync(file, buffer, 0, length);
  }
  return (count * 1000) / (performance.now() - startMs);
}

function verify(): number {
  while (verified < written) {
    const length = readSync(file, buffer, 0, buffer.length, verified * draft.size);
    if (length === 0) throw new Error(`Nothing at ${verified}`);
    for (let at = HEADER.sizeBytes; at < length; at += draft.size) {
      const body = buffer.subarray(at, at + draft.bodyBytes);
      if (!body.equals(bodyAt(verified++))) throw new Error(`Wrong body at ${verified - 1}`);
    }
  }
  return verified;
}

await answerLines({ append, verify });
