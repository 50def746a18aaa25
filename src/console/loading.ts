/** How views read from the broker and act on it. */
import { useEffect, useState } from "preact/hooks";
import type { Keelmq } from "../client/index.ts";
import { hasCode } from "../runtime/errors.ts";
import { useSession } from "./session.ts";

export const REFRESH_MS = 2000;
export const PAGE_MESSAGES = 25;

export interface Loaded<T> {
  /** The last answer. It stays while the next is awaited, and if a refresh fails. */
  readonly value?: T | undefined;
  readonly error?: unknown;
}

/**
 * Loads when `inputs` or the session change, and then `everyMs` after each answer, so that requests to a slow
 * broker never pile up. It does not refresh in a hidden tab, or once the token has been refused.
 */
export function useLoaded<T>(
  load: (mq: Keelmq, previous: T | undefined) => Promise<T>,
  inputs: readonly unknown[],
  everyMs?: number,
): Loaded<T> {
  const { mq, changes } = useSession();
  const [loaded, setLoaded] = useState<Loaded<T>>({});
  useEffect(() => {
    let isCurrent = true;
    let timer: ReturnType<typeof setTimeout> | undefined;
    let value: T | undefined;
    const refresh = async (): Promise<void> => {
      let error: unknown;
      try {
        value = await load(mq, value);
      } catch (thrown) {
        error = thrown;
      }
      if (!isCurrent) return;
      setLoaded({ value, error });
      if (everyMs !== undefined && !hasCode(error, "forbidden")) later();
    };
    const later = (): void => {
      timer = setTimeout(() => (document.hidden ? later() : refresh()), everyMs);
    };
    refresh();
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [mq, changes, everyMs, ...inputs]);
  return loaded;
}

export interface Action {
  readonly error: unknown;
  /** Does nothing while earlier work runs, so a double click acts once. */
  run(work: (mq: Keelmq) => Promise<void>): Promise<void>;
}

export function useAction(): Action {
  const { mq } = useSession();
  const [state] = useState({ running: false });
  const [error, setError] = useState<unknown>(undefined);
  return {
    error,
    async run(work) {
      if (state.running) return;
      state.running = true;
      setError(undefined);
      await work(mq).catch(setError);
      state.running = false;
    },
  };
}

export interface Paging<Cursor> {
  /** Where the page that is shown starts. The first has none. */
  readonly cursor: Cursor | undefined;
  readonly isFirst: boolean;
  forward(cursor: Cursor): void;
  back(): void;
  reset(): void;
}

/** Cursors lead only forward, so the earlier ones are kept for going back. */
export function usePaging<Cursor>(): Paging<Cursor> {
  const [trail, setTrail] = useState<readonly Cursor[]>([]);
  return {
    cursor: trail.at(-1),
    isFirst: trail.length === 0,
    forward: (cursor) => setTrail(cursor === trail.at(-1) ? trail : [...trail, cursor]),
    back: () => setTrail(trail.slice(0, -1)),
    reset: () => setTrail([]),
  };
}
