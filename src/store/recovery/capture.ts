import type { Catalog } from "../archive/catalog.ts";
import type { CommitLog } from "../log/commit-log.ts";
import type { Epoch } from "../log/epochs.ts";
import type { KeyIndex } from "../lookup/key-index.ts";
import type { Queues } from "../queues/queues.ts";
import type { ForeignRange, Snapshot } from "./snapshot.ts";

interface Captured {
  readonly log: CommitLog;
  readonly queues: Queues;
  readonly index: KeyIndex;
  readonly epochs: readonly Epoch[];
  readonly format: { readonly version: number; readonly hasArchive: boolean };
  readonly archive: { readonly catalog: Catalog };
  readonly retentionMs: number;
}

/** A store as it is at this instant. The log from `foreignFrom` on, if that is given, is left to RocketMQ. */
export function captureSnapshot(
  { log, queues, index, epochs, format, archive, retentionMs }: Captured,
  foreign: readonly ForeignRange[],
  foreignFrom: number | undefined,
  state: unknown,
): Snapshot {
  const { files, times } = log;
  const open: ForeignRange[] = foreignFrom === undefined ? [] : [[foreignFrom, null]];
  return {
    v: format.version,
    at: log.end,
    epochs: [...epochs],
    retentionMs,
    start: log.recordedStart,
    ...index.newest,
    firstDataAt: times.firstDataAt,
    lastStoredAt: times.peakMs,
    backdated: times.backdated,
    ...(format.hasArchive && { archive: { ...archive.catalog, erasedAt: queues.erasedAt } }),
    queueFileBytes: queues.fileOptions.fileBytes,
    queues: Array.from(queues, (queue) => queue.state).filter(([, , , nextOffset]) => nextOffset > 0),
    segments: {
      start: files.minOffset,
      lastStoredAt: files.files.map((file) => file.lastWriteMs),
      ages: times.savedAges,
    },
    foreign: [...foreign, ...open].filter(([, to]) => to === null || to > files.minOffset),
    state,
  };
}
