/** A snapshot is the whole state at one log offset, kept in the log as a few records after that offset. */

import { PROPERTY } from "../../api/record/properties.ts";
import { KIB } from "../../runtime/units.ts";
import type { Catalog } from "../archive/catalog.ts";
import { Draft } from "../format/encoder.ts";
import { CONTROL_TOPIC } from "../format/topics.ts";
import { FIRST_FORMAT, NEWEST_FORMAT, newerFormat } from "../format/version.ts";
import type { Epoch } from "../log/epochs.ts";
import type { LogScanner } from "../log/scanner.ts";
import type { Backdated, SavedAges } from "../log/store-times.ts";
import type { QueueState } from "../queues/consume-queue.ts";
import { parseInSlices, stringifyInSlices } from "./sliced-json.ts";

const LARGEST_PART_BYTES = 256 * KIB;
const PARSED_AT_ONCE_BYTES = 1024 * KIB;
const TOPIC_BYTES = Buffer.from(CONTROL_TOPIC.snapshot);

/** A stretch of the log that RocketMQ wrote. It has no end while RocketMQ has the store. */
export type ForeignRange = [from: number, to: number | null];

export interface Snapshot {
  /** The store's format version. */
  readonly v?: number;
  /** The state includes every record below this offset, and none after. */
  readonly at: number;
  readonly epochs: Epoch[];
  readonly retentionMs: number;
  /** The log's first offset. */
  readonly start: number;
  /** The log offset of the newest record that has an entry in the index, or -1. */
  readonly lastIndexed: number;
  /** The same, for an entry of an order key. */
  readonly lastOrderKeyed?: number;
  readonly lastStoredAt: number;
  readonly backdated?: Backdated | undefined;
  /** Format 3. */
  readonly archive?: Catalog & { readonly erasedAt: number };
  readonly queueFileBytes: number;
  readonly queues: QueueState[];
  /** The store time of each segment's newest record, from the segment at `start` on. */
  readonly segments: {
    readonly start: number;
    readonly lastStoredAt: number[];
    readonly ages?: SavedAges | undefined;
  };
  /** The store time of the first record in the last of those, leaving out bookkeeping. */
  readonly firstDataAt?: number | undefined;
  readonly foreign: ForeignRange[];
  /** The state machine's part. */
  readonly state: unknown;
}

/** Parts are small beside a segment, so that little is wasted on padding. */
export async function snapshotParts(snapshot: Snapshot, segmentBytes: number): Promise<Draft[]> {
  const partBytes = Math.min(LARGEST_PART_BYTES, Math.floor(segmentBytes / 4));
  const bodies = await stringifyInSlices({ v: FIRST_FORMAT, ...snapshot }, partBytes);
  return bodies.map(
    (body, index) =>
      new Draft(body, new Map([[PROPERTY.snapshotPart, `${snapshot.at} ${index} ${bodies.length}`]])),
  );
}

/**
 * Reads on to the first fault. Gives the snapshot of offset `at` as soon as it is whole or, with no `at`,
 * the last whole one whose offset the log still holds.
 */
export async function findSnapshot(scanner: LogScanner, at?: number): Promise<Snapshot | undefined> {
  const start = scanner.position;
  let whole: { readonly bytes: Buffer; readonly at: number } | undefined;
  let parts: Buffer[] = [];
  let partsAt = -1;
  for await (const records of scanner.records()) {
    for (const record of records) {
      if (!record.hasTopic(TOPIC_BYTES)) continue;
      const [of = -1, index, count] =
        record.properties.get(PROPERTY.snapshotPart)?.split(" ").map(Number) ?? [];
      if (index === 0) [parts, partsAt] = [[], of];
      if (of !== partsAt || index !== parts.length) continue;
      parts.push(Buffer.from(record.body));
      if (parts.length === count && of >= start && (at ?? of) === of)
        whole = { bytes: Buffer.concat(parts), at: of };
    }
    if (whole && at !== undefined) break;
  }
  if (!whole) return undefined;
  const snapshot = (await parseInSlices(whole.bytes, PARSED_AT_ONCE_BYTES)) as Snapshot;
  const { v: version = FIRST_FORMAT } = snapshot;
  if (version > NEWEST_FORMAT) throw newerFormat(`The snapshot of log offset ${whole.at}`, version);
  return snapshot;
}
