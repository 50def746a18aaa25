import type { JobState, ListedState } from "./job-types.ts";

export const LISTED_STATES = [
  "delayed",
  "waiting",
  "leased",
  "retrying",
  "dead",
] as const satisfies readonly ListedState[];

const ENDED_STATES = ["done", "dead", "skipped", "expired"] as const;

export const JOB_STATES: readonly JobState[] = [...new Set([...LISTED_STATES, ...ENDED_STATES])];

/** Whether a job stays as it is, unless someone redrives it or seeks. */
export function hasEnded(state: JobState): boolean {
  return (ENDED_STATES as readonly JobState[]).includes(state);
}
