/** Waits for a job's result, in long polls that outlast a restart or a change of leader. */
import { type Clock, sleep } from "../../runtime/clock.ts";
import { BrokerError, hasCode, messageOf, quote } from "../../runtime/errors.ts";
import { formatDuration, parseDuration } from "../../runtime/units.ts";
import { checkOptions } from "../arguments.ts";
import { hasEnded } from "../job-states.ts";
import { pauseAfter } from "../settlements.ts";
import type { JobInfo, JobOptions, ResultOptions, WorkerInfo } from "../types.ts";

const RESULT_OPTIONS: ReadonlySet<string> = new Set(["wait", "signal"]);
/** Short enough for the idle limits of proxies. */
const POLL_MS = 30_000;
/** How long after the wait's end its last answer may still come. */
const LAST_ANSWER_MS = 5000;

export interface ResultSource {
  readonly ask: (id: string, options: JobOptions) => Promise<JobInfo>;
  readonly group: string;
  readonly workers: () => Promise<WorkerInfo[]>;
  readonly clock: Clock;
  /** Aborts when the caller's own broker or client closes, which will not pass by waiting. */
  readonly closing: AbortSignal;
}

export async function resultOf(
  source: ResultSource,
  id: string,
  options: ResultOptions = {},
): Promise<unknown> {
  checkOptions(options, RESULT_OPTIONS);
  const { wait = "30s", signal: given } = options;
  const waitMs = parseDuration(wait, "wait");
  given?.throwIfAborted();
  const ending = new AbortController();
  const forward = (): void => ending.abort(given?.reason);
  given?.addEventListener("abort", forward);
  const cancel = source.clock.after(waitMs + LAST_ANSWER_MS, () =>
    ending.abort(waitRanOut(id, waitMs, "the broker has not answered")),
  );
  try {
    const info = await untilEnded(source, id, waitMs, ending.signal);
    if (info.state === "done") return info.result;
    throw notDone(info);
  } finally {
    cancel();
    given?.removeEventListener("abort", forward);
  }
}

async function untilEnded(
  source: ResultSource,
  id: string,
  waitMs: number,
  signal: AbortSignal,
): Promise<JobInfo> {
  const { ask, clock, closing } = source;
  const endsAtMs = clock.elapsed() + waitMs;
  const leftMs = (): number => Math.max(0, Math.ceil(endsAtMs - clock.elapsed()));
  for (let failures = 0; ; ) {
    const wait = Math.min(POLL_MS, leftMs());
    const dueAtMs = clock.elapsed() + wait;
    const answer = await ask(id, { wait, signal }).catch((error: unknown) => {
      signal.throwIfAborted();
      if (closing.aborted || !mayPass(error)) throw error;
      return error;
    });
    if (answer instanceof BrokerError) {
      if (leftMs() === 0) throw waitRanOut(id, waitMs, `the broker is away (${messageOf(answer)})`, answer);
    } else if (hasEnded(answer.state)) return answer;
    else if (leftMs() === 0) throw waitRanOut(id, waitMs, await whyUnfinished(source, answer, signal));
    // A broker that is stopping answers at once.
    if (answer instanceof BrokerError || clock.elapsed() < dueAtMs)
      await sleep(clock, Math.min(leftMs(), pauseAfter(failures++)), signal);
    else failures = 0;
  }
}

async function whyUnfinished(source: ResultSource, { state }: JobInfo, signal: AbortSignal): Promise<string> {
  if (state !== "waiting" || signal.aborted) return `it is ${state}`;
  const aborted = new Promise<undefined>((resolve) =>
    signal.addEventListener("abort", () => resolve(undefined)),
  );
  const workers = await Promise.race([source.workers().catch(() => undefined), aborted]);
  return workers?.length === 0
    ? `it is waiting, and the group ${quote(source.group)} has seen no worker in the last minute`
    : "it is waiting";
}

function mayPass(error: unknown): error is BrokerError {
  return error instanceof BrokerError && (error.retryable || hasCode(error, "outcome_unknown"));
}

function notDone({ id, state, attempt, lastError }: JobInfo): BrokerError {
  const details = { id, state, attempt };
  if (state === "dead" && lastError) return new BrokerError("job_ended", { problem: lastError, details });
  const why =
    state === "dead"
      ? "is a dead letter"
      : state === "expired"
        ? "expired before it was done"
        : "was removed, discarded, or skipped by its group's tags or a seek";
  return new BrokerError("job_ended", {
    problem: `The job ${quote(id)} ${why}, so it has no result`,
    remedy: state === "dead" ? "redrive it" : "add it again if it is still wanted",
    details,
  });
}

function waitRanOut(id: string, waitMs: number, why: string, cause?: unknown): BrokerError {
  return new BrokerError("timed_out", {
    problem: `The job ${quote(id)} has no result after ${formatDuration(waitMs)}: ${why}`,
    remedy: "it may still run, so wait again or remove it",
    details: { id },
    cause,
  });
}
