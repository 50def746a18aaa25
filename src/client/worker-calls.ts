/**
 * A worker's calls over a network that may drop a connection in silence. They are given up well within a lease, and
 * each receive tells the broker which answer came last, so that it hands back what it leased to a lost one.
 */
import { POLL_HEADER, pollHeaderOf, WORKER_HEADER, workerHeaderOf } from "../api/poll-header.ts";
import type { Delivery, GroupInfo, GroupOptions, ReceiveOptions } from "../api/types.ts";
import { type Cancel, systemClock } from "../runtime/clock.ts";
import { BrokerError } from "../runtime/errors.ts";
import { parseDuration } from "../runtime/units.ts";
import { exchangeOf } from "./endpoints.ts";
import { type Call, receivePage } from "./pages.ts";
import { randomKey } from "./retried-send.ts";

/** A poll, and the time by which its answer may be late, each take a third of the lease, within these bounds. */
const POLL_MS = { least: 1000, most: 10_000 } as const;
const LATE_MS = { least: 1000, most: 4000 } as const;
/** A handler that blocks the event loop makes a timer due while the answer lies unread. This is the time to read it. */
const SECOND_LOOK_MS = 1000;
const GROUP_CALL_MS = 10_000;
const GROUPS_KEPT = 10_000;

type Received = { messages: Delivery[] };

/** A series of receives for one group, one at a time. */
interface Poller {
  readonly id: string;
  sent: number;
  answered: number;
  /** Twice as late as the last answer was, so that a slow link is not taken for a dead one. */
  allowanceMs: number;
}

export class WorkerCalls {
  readonly #call: Call;
  /** Those with no receive under way, by the route's path. */
  readonly #pollers = new Map<string, Poller[]>();

  constructor(call: Call) {
    this.#call = call;
  }

  async putGroup(topic: string, group: string, options?: GroupOptions): Promise<GroupInfo> {
    const exchange = exchangeOf("putGroup", [topic, group, options]);
    return within(GROUP_CALL_MS, undefined, (signal) => this.#call({ ...exchange, signal }));
  }

  async group(topic: string, group: string): Promise<GroupInfo> {
    const exchange = exchangeOf("group", [topic, group]);
    return within(GROUP_CALL_MS, undefined, (signal) => this.#call({ ...exchange, signal }));
  }

  async receive(
    topic: string,
    group: string,
    { signal, worker, ...options }: ReceiveOptions = {},
  ): Promise<Received> {
    const thirdMs = Math.round(parseDuration(options.lease ?? "30s", "lease") / 3);
    const waitMs = Math.min(parseDuration(options.wait ?? 0, "wait"), bounded(thirdMs, POLL_MS));
    const exchange = exchangeOf("receive", [topic, group, { ...options, wait: waitMs }]);
    const idle = this.#idlePollers(exchange.path);
    const poller = idle.pop() ?? { id: randomKey(), sent: 0, answered: 0, allowanceMs: 0 };
    poller.sent++;
    const headers = {
      [POLL_HEADER]: pollHeaderOf(poller),
      ...(worker && { [WORKER_HEADER]: workerHeaderOf(worker) }),
    };
    const limitMs = waitMs + Math.max(bounded(thirdMs, LATE_MS), poller.allowanceMs);
    const dueAtMs = systemClock.elapsed() + waitMs;
    try {
      const received = await within(limitMs, signal, (limited) =>
        receivePage(this.#call, topic, { ...exchange, headers, waitMs, signal: limited }),
      );
      poller.answered = poller.sent;
      return received;
    } finally {
      poller.allowanceMs = 2 * (systemClock.elapsed() - dueAtMs);
      idle.push(poller);
    }
  }

  #idlePollers(path: string): Poller[] {
    const idle = this.#pollers.get(path) ?? [];
    if (this.#pollers.size >= GROUPS_KEPT) this.#pollers.clear();
    this.#pollers.set(path, idle);
    return idle;
  }
}

function bounded(value: number, { least, most }: { least: number; most: number }): number {
  return Math.min(most, Math.max(least, value));
}

async function within<T>(
  limitMs: number,
  signal: AbortSignal | undefined,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  signal?.throwIfAborted();
  const controller = new AbortController();
  const forward = (): void => controller.abort(signal?.reason);
  signal?.addEventListener("abort", forward);
  let cancel: Cancel = systemClock.after(limitMs, () => {
    cancel = systemClock.after(SECOND_LOOK_MS, () => controller.abort(unanswered(limitMs + SECOND_LOOK_MS)));
  });
  try {
    return await work(controller.signal);
  } finally {
    cancel();
    signal?.removeEventListener("abort", forward);
  }
}

function unanswered(waitedMs: number): BrokerError {
  return new BrokerError("outcome_unknown", {
    problem: `The broker did not answer a worker within ${Math.round(waitedMs)} ms, so the worker asks again`,
    remedy: "if this repeats, look for a proxy or a firewall that drops idle connections",
  });
}
