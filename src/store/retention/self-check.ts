import { logger } from "../../runtime/logging.ts";
import type { Scheduler } from "../../runtime/scheduler.ts";
import type { Disk } from "../disk/disk.ts";
import type { Flusher } from "../log/flusher.ts";
import type { MappedFile } from "../mapped/mapped-file.ts";
import type { MappedFileQueue } from "../mapped/mapped-file-queue.ts";
import type { Queues } from "../queues/queues.ts";

const log = logger("store", "check");

const ACTIVE_PERIOD_MS = 1000;
const WHOLE = { delayMs: 60_000, periodMs: 600_000 };

/** A mapping outlives its file's name, so nothing else would notice another program deleting segments. */
export function scheduleSelfChecks(
  scheduler: Scheduler,
  disk: Disk,
  files: MappedFileQueue,
  queues: Queues,
  flusher: Flusher,
): void {
  const checkAll = async (): Promise<void> => {
    for (const fault of await files.checkSelf()) log.error("{fault}", { fault });
    await queues.checkSelf();
  };
  const checkActive = async (): Promise<void> => {
    const active = files.lastFile as MappedFile;
    const size = (await disk.stat(active.path))?.size;
    // Whatever went into it now would be acknowledged and gone.
    if (size !== active.size && active.isAvailable)
      flusher.fail(`another program has deleted or cut ${active.path}`);
  };
  scheduler.schedule("check-self", checkAll, WHOLE);
  scheduler.schedule("check-active-segment", checkActive, { periodMs: ACTIVE_PERIOD_MS });
}
