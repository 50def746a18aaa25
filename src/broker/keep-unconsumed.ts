import { logger } from "../runtime/logging.ts";
import type { Journal } from "./journal.ts";

const log = logger("broker");

/** The store remembers the setting, so that a start which leaves it out expires nothing that it protects. */
export interface KeepUnconsumedEvent {
  readonly type: "keep-unconsumed";
  readonly on: boolean;
}

export async function rememberKeepUnconsumed(journal: Journal, on: boolean): Promise<void> {
  const { store, state } = journal;
  if (on === state.keepUnconsumed) return;
  if (await store.format.raise()) await journal.write(() => journal.record({ type: "keep-unconsumed", on }));
  else if (!store.settings.copies)
    log.warn(
      "The volume is too full for the store to remember keepUnconsumed; give it at the next start too",
    );
}
