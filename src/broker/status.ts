import type { Health, SegmentInfo, Status, TaskStatus } from "../api/types.ts";
import { VERSION } from "../runtime/version.ts";
import { MappedFile } from "../store/mapped/mapped-file.ts";
import type { Store } from "../store/store.ts";
import { lagOf } from "./groups/progress.ts";
import type { Services } from "./services.ts";

const SEGMENTS_AT_EACH_END = 100;

export function healthOf({ writer: { refusal } }: Store): Health {
  return refusal
    ? { writable: false, refusal: { code: refusal.code, detail: refusal.message } }
    : { writable: true };
}

export async function statusOf(services: Services, startedAt: number, tasks: TaskStatus[]): Promise<Status> {
  const { journal, quota } = services;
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
    segments: { count: files.files.length, size: files.fileSize, list: segmentsOf(store) },
    mapped: MappedFile.mapped,
    disk: space.usage,
    retentionMs: store.cleaner.retentionMs,
    topics: state.topics.size,
    groups: groupSums(services),
    totals: { ...journal.totals },
    held: {
      delayed: state.timers.count,
      prepared: state.transactions.open.size,
      bytes: quota.usedBytes,
      quotaBytes: quota.limitBytes,
    },
    tasks: [...store.tasks, ...tasks],
  };
}

function segmentsOf({ log, cleaner }: Store): SegmentInfo[] {
  const { files } = log.files;
  const between = Math.max(0, files.length - 2 * SEGMENTS_AT_EACH_END);
  return files.toSpliced(SEGMENTS_AT_EACH_END, between).map((file) => ({
    offset: file.baseOffset,
    newestAt: log.times.lastWriteOf(file) || null,
    expiresAt: file === files.at(-1) ? null : log.times.lastWriteOf(file) + cleaner.retentionMs,
  }));
}

/** From memory alone, so that it stays cheap to ask often. */
function groupSums({ journal, expiry }: Services): Status["groups"] {
  const sums = { count: 0, lag: 0, dead: 0, expired: 0, atRisk: 0 };
  for (const group of journal.state.groups) {
    const lag = lagOf(journal.store, group);
    sums.count++;
    sums.lag += lag;
    sums.dead += group.dead.size;
    sums.expired += group.expired;
    if (lag > 0 && expiry.isAtRisk(group)) sums.atRisk++;
  }
  return sums;
}
