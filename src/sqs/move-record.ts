/** What is kept of a move task, in the metadata of the queue that it empties. Pure. */
import { METADATA, type Queue } from "./queue.ts";
import { objectIn } from "./text.ts";

/** A running task saves itself about once a second. One that has not for this long has lost its broker. */
const SILENCE_MS = 60_000;
export const BROKER_STOPPED = "The broker that ran the task stopped. Start another task to move the rest.";

export interface MoveRecord {
  readonly id: string;
  /** One more than that of the queue's task before it. */
  readonly number: number;
  readonly sourceArn: string;
  readonly destinationArn?: string | undefined;
  readonly perSecond?: number | undefined;
  readonly toMove: number;
  readonly startedAt: number;
  readonly status: "RUNNING" | "CANCELLING" | "COMPLETED" | "CANCELLED" | "FAILED";
  readonly moved: number;
  readonly failure?: string | undefined;
  readonly savedAt: number;
}

export function isActive({ status }: MoveRecord): boolean {
  return status === "RUNNING" || status === "CANCELLING";
}

/** Newest first, as they were saved. */
export function recordsIn(queue: Queue): MoveRecord[] {
  return queue
    .entriesOf(METADATA.move)
    .flatMap(([id, json]) => {
      const record = objectIn(json);
      return record?.id === id && isRecord(record) ? [record] : [];
    })
    .sort((a, b) => b.number - a.number);
}

/** Other protocols can write any text into the metadata. */
function isRecord(value: object): value is MoveRecord {
  const { number, toMove, startedAt, moved, savedAt, perSecond = 0, ...texts } = value as MoveRecord;
  return (
    [number, toMove, startedAt, moved, savedAt, perSecond].every(Number.isFinite) &&
    Object.values(texts).every((text) => typeof text === "string")
  );
}

/** How a task stands that this broker is not running. */
export function seenFromAfar(record: MoveRecord, queue: Queue, nowMs: number): MoveRecord {
  if (!isActive(record)) return record;
  const isCancelled = queue.metadata[METADATA.cancelledMove] === record.id;
  if (nowMs - record.savedAt < SILENCE_MS) return isCancelled ? { ...record, status: "CANCELLING" } : record;
  return isCancelled
    ? { ...record, status: "CANCELLED" }
    : { ...record, status: "FAILED", failure: BROKER_STOPPED };
}

export function taskHandleOf({ id, sourceArn }: MoveRecord): string {
  return Buffer.from(JSON.stringify({ taskId: id, sourceArn })).toString("base64");
}

export function taskIn(handle: string): { taskId: string; sourceArn: string } | undefined {
  const { taskId, sourceArn } = objectIn(Buffer.from(handle, "base64").toString()) ?? {};
  return typeof taskId === "string" && typeof sourceArn === "string" ? { taskId, sourceArn } : undefined;
}
