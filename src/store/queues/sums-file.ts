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

type Row = [topic: string, queueId: number, from: number, end: number, sums: string, sizes?: string];

const LARGEST_WORD = 2 ** 32 - 1;

function encodeWords(words: readonly number[]): string {
  return Buffer.from(Uint32Array.from(words, (word) => Math.min(word, LARGEST_WORD)).buffer).toString(
    "base64",
  );
}

function decodeWords(base64: string): number[] {
  return Array.from(new Uint32Array(new Uint8Array(Buffer.from(base64, "base64")).buffer));
}

export function writeSums(disk: Disk, path: string, queues: readonly QueueSums[]): Promise<void> {
  const rows = queues.map(
    ({ topic, queueId, from, end, sums, sizes }): Row => [
      topic,
      queueId,
      from,
      end,
      encodeWords(sums),
      encodeWords(sizes),
    ],
  );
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
  const rows = JSON.parse(json.toString()) as Row[];
  // A keelmq that kept no sizes did not index order keys either, so both are derived again.
  if (rows.some(([, , , , , sizes]) => sizes === undefined)) return "out of date";
  const queues = rows.map(([topic, queueId, from, end, sums, sizes = ""]) => {
    return { topic, queueId, from, end, sums: decodeWords(sums), sizes: decodeWords(sizes) };
  });
  // Every start and every snapshot adds to these queues, so they show a checkpoint by a keelmq that kept no sums.
  const isBehind = ([topic, , , nextOffset]: QueueState): boolean =>
    isBookkeepingTopic(topic) && (queues.find((each) => each.topic === topic)?.end ?? 0) < nextOffset;
  return states.some(isBehind) ? "out of date" : queues;
}
