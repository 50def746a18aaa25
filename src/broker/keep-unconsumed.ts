import { logger } from "../runtime/logging.ts";
import type { Scheduler } from "../runtime/scheduler.ts";
import type { Core } from "./journal.ts";

const log = logger("broker");

const RETRY_MS = 1000;

/** Writes the setting to the log, which needs format 2. While the store cannot rise to that, a task keeps trying. */
export async function rememberKeepUnconsumed(
  { store, state, journal }: Core,
  scheduler: Scheduler,
  on: boolean,
): Promise<void> {
  const record = async (): Promise<void> => {
    if (on === state.keepUnconsumed || store.writeRefusal || !(await store.format.raise())) return;
    await journal.write(() => journal.record({ type: "keep-unconsumed", on }));
    // Even under `async`: if power loss took this record, the next start would expire protected jobs.
    await store.flush();
  };
  await record();
  if (on === state.keepUnconsumed) return;
  scheduler.schedule("remember-keep-unconsumed", record, { periodMs: RETRY_MS });
  if (!store.isReplicated)
    log.warn(
      "The volume is too full for the store to remember keepUnconsumed; give it at every start until there is room",
    );
}
