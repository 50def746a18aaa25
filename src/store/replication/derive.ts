import type { Clock } from "../../runtime/clock.ts";
import { BrokerError } from "../../runtime/errors.ts";
import type { StorePaths } from "../directory.ts";
import type { Disk } from "../disk/disk.ts";
import { LogScanner } from "../log/scanner.ts";
import { NOTHING_DISPATCHED } from "../recovery/checkpoint-file.ts";
import { openDerived } from "../recovery/recover.ts";
import { Replay, type StateMachine } from "../recovery/replay.ts";
import { findSnapshot, type Snapshot } from "../recovery/snapshot.ts";
import { foreignTest, type Survey, surveyStore } from "../recovery/survey.ts";
import type { EpochHistory } from "./epoch-history.ts";

/** The snapshot that a take-over starts from holds the state, so a follower need not work it out. */
const STATELESS: StateMachine = { restore() {}, apply() {}, snapshot() {} };

export interface Derivation {
  readonly disk: Disk;
  readonly clock: Clock;
  readonly paths: StorePaths;
  readonly history: EpochHistory;
  /** The leader's first offset. */
  readonly start: number;
  readonly signal: AbortSignal | undefined;
  /** Makes the checkpoint say how far the derived files are durable. */
  record(dispatched: number): Promise<void>;
}

/** Does for a follower what a checkpoint does for a leader, by the first steps of a recovery. */
export async function deriveUpTo(snapshotAt: number, derivation: Derivation): Promise<void> {
  const { disk, paths, history, start, signal = new AbortController().signal, record } = derivation;
  await using opened = new AsyncDisposableStack();
  const found = await surveyStore(disk, paths, async () => undefined);
  const isForeign = foreignTest(history.foreign);
  const target = async (): Promise<Snapshot> =>
    (await findSnapshot(new LogScanner(disk, found.segments, snapshotAt, isForeign), snapshotAt)) ??
    Promise.reject(noSnapshot(paths, snapshotAt));
  const survey: Survey = { ...found, snapshot: found.snapshot ?? (await target()), foreign: history.foreign };
  const { queues, index, rebuild } = await openDerived(paths, survey, derivation, opened, () =>
    record(NOTHING_DISPATCHED),
  );
  const until = Math.max(snapshotAt, survey.snapshot?.at ?? 0);
  await new Replay(disk, paths, survey, queues, index, STATELESS).runTo(until, rebuild, signal);
  if (rebuild) queues.abandonEmpty();
  await queues.write(until, 1, signal);
  await queues.flush(signal);
  await index.write(until);
  await record(until);
  await queues.follow(start);
  await index.compact(start, signal);
}

function noSnapshot(paths: StorePaths, logOffset: number): BrokerError {
  return new BrokerError("store_damaged", {
    problem: `The log in ${paths.log} lacks the snapshot of offset ${logOffset}, which its leader has`,
    remedy: "restart this broker, which then checks its copy and mends it",
  });
}
