/** The file that keeps every queue's checksums between runs: a line with a CRC-32, and then JSON. */
import { crc32 } from "node:zlib";
import { hasCode } from "../../runtime/errors.ts";
import type { Disk } from "../disk/disk.ts";
import { readFile, replaceFile } from "../disk/files.ts";
import { isBookkeepingTopic } from "../format/topics.ts";
import type { SavedSums } from "./block-sums.ts";
import type { QueueState } from "./consume-queue.ts";

export interface QueueSums extends SavedSums {
  readonly topic: string;
  readonly queueId: number;
}

type Row = [topic: string, queueId: number, from: number, end: number, sums: string];

export function writeSums(disk: Disk, path: string, queues: readonly QueueSums[]): Promise<void> {
  const rows = queues.map(({ topic, queueId, from, end, sums }): Row => {
    return [topic, queueId, from, end, Buffer.from(Uint32Array.from(sums).buffer).toString("base64")];
  });
  const json = JSON.stringify(rows);
  return replaceFile(disk, path, `${crc32(json)}\n${json}`);
}

/** The sums of the files that a snapshot's queues have, or why there are none to trust. */
export async function readSums(
  disk: Disk,
  path: string,
  states: readonly QueueState[],
): Promise<QueueSums[] | "missing" | "damaged" | "out of date"> {
  const bytes = await readFile(disk, path).catch((error: unknown) => {
    if (!hasCode(error, "EIO")) throw error;
    return Buffer.alloc(0);
  });
  if (!bytes) return "missing";
  const json = bytes.subarray(bytes.indexOf("\n") + 1);
  if (bytes.toString("latin1", 0, bytes.length - json.length) !== `${crc32(json)}\n`) return "damaged";
  const queues = (JSON.parse(json.toString()) as Row[]).map(([topic, queueId, from, end, sums]) => {
    const words = new Uint32Array(new Uint8Array(Buffer.from(sums, "base64")).buffer);
    return { topic, queueId, from, end, sums: Array.from(words) };
  });
  // Every start and every snapshot adds to these queues, so they show a checkpoint by a keelmq that kept no sums.
  const isBehind = ([topic, , , nextOffset]: QueueState): boolean =>
    isBookkeepingTopic(topic) && (queues.find((each) => each.topic === topic)?.end ?? 0) < nextOffset;
  return states.some(isBehind) ? "out of date" : queues;
}
