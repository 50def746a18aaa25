/** `keelmq/lineage`: which leaders wrote a replica's log. It is durable before the bytes that it describes. */
import * as v from "valibot";
import { BrokerError } from "../../runtime/errors.ts";
import type { StorePaths } from "../directory.ts";
import type { Disk } from "../disk/disk.ts";
import { readFile, replaceFile } from "../disk/files.ts";
import type { Epoch } from "../log/epochs.ts";
import type { ForeignRange } from "../recovery/snapshot.ts";

export interface EpochHistory {
  /** A follower holds its leader's list, so the last ones may start beyond its own end. */
  readonly epochs: Epoch[];
  readonly foreign: ForeignRange[];
}

export const EPOCH_HISTORY = v.object({
  epochs: v.array(v.strictTuple([v.number(), v.string(), v.number()])),
  foreign: v.array(v.strictTuple([v.number(), v.nullable(v.number())])),
});
const EPOCH_HISTORY_FILE = v.pipe(v.string(), v.parseJson(), EPOCH_HISTORY);

/** Undefined if the file is missing or spoilt. The replica then counts as lost, and is made again. */
export async function readEpochHistory(disk: Disk, paths: StorePaths): Promise<EpochHistory | undefined> {
  const result = v.safeParse(EPOCH_HISTORY_FILE, (await readFile(disk, paths.lineage))?.toString());
  return result.success ? result.output : undefined;
}

export function writeEpochHistory(
  disk: Disk,
  paths: StorePaths,
  { epochs, foreign }: EpochHistory,
): Promise<void> {
  return replaceFile(disk, paths.lineage, JSON.stringify({ epochs, foreign }));
}

/**
 * The epochs of a replica that begins to lead. A store's own list will not do: it keeps only the last few, and it
 * gives the padding before an epoch's first record to the epoch before, which on another replica may hold records there.
 */
export function epochsOfNewLeader(known: readonly Epoch[], next: Epoch, logStart: number): Epoch[] {
  const all = [...known.filter(([, , start]) => start < next[2]), next];
  return all.filter((_, index) => (all[index + 1]?.[2] ?? logStart) >= logStart);
}

/** A lone broker would add an epoch that the other replicas never hear of. */
export async function refuseReplica(disk: Disk, paths: StorePaths): Promise<void> {
  const marks = [paths.lineage, paths.member];
  const facts = await Promise.all(marks.map((path) => disk.stat(path)));
  const found = marks.filter((_, index) => facts[index]);
  if (found.length === 0) return;
  throw new BrokerError("invalid_setting", {
    problem: `${paths.root} belongs to a cluster`,
    remedy: `start it with --zookeeper or, to take it out of its cluster for good, delete ${found.join(" and ")}`,
  });
}

export interface History {
  readonly epochs: readonly Epoch[];
  readonly end: number;
}

/** The offset up to which two logs are the same. Undefined if they share no epoch. */
export function divergenceOffset(own: History, other: History): number | undefined {
  const indexIn = ({ epochs }: History, [number, tag]: Epoch): number =>
    epochs.findIndex((epoch) => epoch[0] === number && epoch[1] === tag);
  const shared = own.epochs.findLast((epoch) => indexIn(other, epoch) !== -1);
  if (!shared) return undefined;
  const endIn = (history: History): number =>
    Math.min(history.end, history.epochs[indexIn(history, shared) + 1]?.[2] ?? history.end);
  return Math.min(endIn(own), endIn(other));
}
