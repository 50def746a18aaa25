import type { Health, Status, TaskStatus } from "../client/types.ts";
import { VERSION } from "../runtime/version.ts";
import { MappedFile } from "../store/mapped/mapped-file.ts";
import type { Store } from "../store/store.ts";
import type { Services } from "./services.ts";

export function healthOf({ writer: { refusal } }: Store): Health {
  return refusal
    ? { writable: false, refusal: { code: refusal.code, detail: refusal.message } }
    : { writable: true };
}

export async function statusOf(
  { journal, quota }: Services,
  startedAt: number,
  tasks: TaskStatus[],
): Promise<Status> {
  const { store, state } = journal;
  const { settings, log, space } = store;
  const { files } = log;
  await space.check();
  return {
    version: VERSION,
    startedAt,
    epoch: store.epoch,
    flush: settings.flush,
    writeMode: settings.writeMode,
    ...healthOf(store),
    positions: {
      start: log.start,
      written: log.end,
      committed: files.committedOffset,
      flushed: files.flushedOffset,
      highWater: log.highWater,
      dispatched: store.checkpointer.dispatched,
    },
    segments: { count: files.files.length, size: files.fileSize },
    mapped: MappedFile.mapped,
    disk: space.usage,
    retentionMs: store.cleaner.retentionMs,
    topics: state.topics.size,
    held: {
      delayed: state.timers.count,
      prepared: state.transactions.open.size,
      bytes: quota.usedBytes,
      quotaBytes: quota.limitBytes,
    },
    tasks: [...store.tasks, ...tasks],
  };
}
