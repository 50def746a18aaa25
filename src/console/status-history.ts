/** The broker's status, and the history of it that the charts draw. The broker keeps none, so the page does. */
import { useRef } from "preact/hooks";
import type { Status } from "../client/index.ts";
import { type Loaded, useLoaded } from "./loading.ts";

const SAMPLE_MS = 1000;
const HISTORY_MS = 5 * 60_000;

export interface Sample {
  readonly atMs: number;
  /** Unknown unless this status and the one before count the same things. */
  readonly sentPerSecond: number | null;
  readonly acknowledgedPerSecond: number | null;
  /** Unknown while a shard does not answer, as is `usedBytes`. */
  readonly lag: number | null;
  readonly usedBytes: number | null;
}

export interface StatusHistory {
  readonly status: Status;
  readonly samples: readonly Sample[];
}

export function useStatusHistory(): Loaded<StatusHistory> {
  const last = useRef<StatusHistory | undefined>(undefined);
  return useLoaded(
    async (mq) => {
      const status = await mq.status();
      last.current = withSample(last.current, status, Date.now());
      return last.current;
    },
    [],
    SAMPLE_MS,
  );
}

function withSample(before: StatusHistory | undefined, status: Status, atMs: number): StatusHistory {
  const samples = before?.samples ?? [];
  const elapsedMs = atMs - (samples.at(-1)?.atMs ?? 0);
  // A rate over a moment is noise.
  if (before && elapsedMs >= 0 && elapsedMs < SAMPLE_MS / 2) return before;
  const rate = (counter: keyof Status["totals"]): number | null =>
    before && isContinuous(before.status, status) && elapsedMs > 0
      ? ((status.totals[counter] - before.status.totals[counter]) * 1000) / elapsedMs
      : null;
  const sample = {
    atMs,
    sentPerSecond: rate("sent"),
    acknowledgedPerSecond: rate("acknowledged"),
    lag: status.missingShards ? null : status.groups.lag,
    usedBytes: status.missingShards ? null : status.disk.usedBytes,
  };
  const kept = samples.filter((old) => old.atMs > atMs - HISTORY_MS && old.atMs < atMs);
  return { status, samples: [...kept, sample] };
}

/** The counters start again with the broker and, in a cluster, with each new leader of a shard. */
function isContinuous(before: Status, after: Status): boolean {
  return (
    before.startedAt === after.startedAt &&
    !before.missingShards &&
    !after.missingShards &&
    before.totals.sent <= after.totals.sent &&
    before.totals.acknowledged <= after.totals.acknowledged
  );
}
