/** How views read from the broker and act on it. */
import { useEffect, useRef, useState } from "preact/hooks";
import type { Keelmq } from "../client/index.ts";
import { BrokerError } from "../runtime/errors.ts";
import { useSession } from "./session.ts";

export const REFRESH_MS = 2000;
/** Long before a request times out, the page says that it is waiting. */
const OVERDUE_MS = 5000;
export const PAGE_MESSAGES = 25;

export interface Loaded<T> {
  /** The last answer. It stays if a refresh fails, unless its subject is gone or forbidden. */
  readonly value?: T | undefined;
  readonly answeredAtMs?: number;
  readonly error?: unknown;
  /** Set while `value` answers the inputs before the present ones. */
  readonly isSuperseded: boolean;
}

/**
 * Loads when `inputs` or the session change, and then `everyMs` after each answer, so that requests to a slow
 * broker never pile up. A failure that may pass is tried again. Nothing is loaded again in a hidden tab.
 */
export function useLoaded<T>(
  load: (mq: Keelmq, previous: T | undefined) => Promise<T>,
  inputs: readonly unknown[],
  everyMs?: number,
): Loaded<T> {
  const { mq, reloads } = useSession();
  const question = JSON.stringify(inputs);
  const [last, setLast] = useState<Omit<Loaded<T>, "isSuperseded"> & { question: string }>({ question });
  useEffect(() => {
    let isCurrent = true;
    let timer: ReturnType<typeof setTimeout> | undefined;
    let value: T | undefined;
    const fail = (error: unknown): void =>
      setLast((old) => {
        const keepsValue = old.question === question && !hasStatus(error, 403, 404);
        return keepsValue ? { ...old, error } : { question, error };
      });
    const refresh = async (): Promise<void> => {
      const overdue = setTimeout(
        () => isCurrent && fail(new Error("The broker is slow to answer")),
        OVERDUE_MS,
      );
      try {
        value = await load(mq, value);
        if (!isCurrent) return;
        setLast({ question, value, answeredAtMs: Date.now() });
        if (everyMs !== undefined) later(everyMs);
      } catch (error) {
        if (!isCurrent) return;
        fail(error);
        if (!hasStatus(error, 400, 403)) later(everyMs ?? REFRESH_MS);
      } finally {
        clearTimeout(overdue);
      }
    };
    const later = (ms: number): void => {
      timer = setTimeout(() => (document.hidden ? later(ms) : refresh()), ms);
    };
    refresh();
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [mq, reloads, everyMs, question]);
  const isSuperseded = last.question !== question;
  return { ...last, isSuperseded, ...(isSuperseded && { error: undefined }) };
}

function hasStatus(error: unknown, ...statuses: number[]): boolean {
  return error instanceof BrokerError && statuses.includes(error.status);
}

export interface Action {
  readonly isBusy: boolean;
  readonly error: unknown;
  /** Does nothing while earlier work runs. */
  run(work: (mq: Keelmq) => Promise<void>): Promise<void>;
}

export function useAction(): Action {
  const { mq } = useSession();
  // State changes only at the next rendering, which a second click can come before.
  const isRunning = useRef(false);
  const [state, setState] = useState<Omit<Action, "run">>({ isBusy: false, error: undefined });
  return {
    ...state,
    async run(work) {
      if (isRunning.current) return;
      isRunning.current = true;
      setState({ isBusy: true, error: undefined });
      const error: unknown = await work(mq).catch((thrown: unknown) => thrown);
      isRunning.current = false;
      setState({ isBusy: false, error });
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
