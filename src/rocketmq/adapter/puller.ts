import type { GroupName } from "../../broker/groups/events.ts";
import type { Core } from "../../broker/journal.ts";
import { BrokerError, hasCode } from "../../runtime/errors.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { ownerOf } from "../../store/format/topics.ts";
import type { Selection } from "../../store/log/reader.ts";
import { isOwnRetries } from "../migration/groups-step.ts";
import type { Offsets } from "./offsets.ts";

export interface Pull {
  readonly name: GroupName;
  readonly queueId: number;
  readonly offset: number;
  readonly selection: Selection;
  /** How long to wait if there is nothing. */
  readonly holdMs: number;
  readonly signal: AbortSignal;
  /** Runs a read once its caller has room for the result. */
  readonly pace: <T>(read: () => Promise<T>) => Promise<T>;
}

export interface Pulled {
  readonly status: "found" | "nothing-new" | "skipped" | "out-of-range";
  readonly records: readonly StoredRecord[];
  readonly nextOffset: number;
  readonly minOffset: number;
  readonly maxOffset: number;
}

const NO_QUEUE = { minOffset: 0, maxOffset: 0 };

/** Reads a queue as RocketMQ's consumers do: from an offset of their own, and with no lease. */
export class Puller {
  readonly #core: Core;
  readonly #offsets: Offsets;
  readonly #stopping: AbortSignal;

  constructor(core: Core, offsets: Offsets, stopping: AbortSignal) {
    this.#core = core;
    this.#offsets = offsets;
    this.#stopping = stopping;
  }

  /** A group's own topics are made by their first message, and are empty until then. */
  rangeOf(topic: string, queueId: number): { readonly minOffset: number; readonly maxOffset: number } {
    const { topics } = this.#core.state;
    const known = ownerOf(topic) === undefined ? topics.get(topic) : topics.find(topic);
    return known?.queue(queueId) ?? NO_QUEUE;
  }

  async pull({ name, queueId, offset: asked, selection, holdMs, signal, pace }: Pull): Promise<Pulled> {
    const { store, state, polls, journal } = this.#core;
    const { clock } = store;
    const deadlineMs = clock.elapsed() + holdMs;
    let offset = asked;
    let waited = false;
    const answer = (status: Pulled["status"], nextOffset: number, records: StoredRecord[] = []): Pulled => {
      const { minOffset, maxOffset } = this.rangeOf(name.topic, queueId);
      return { status, records, nextOffset, minOffset, maxOffset };
    };
    for (;;) {
      this.#stopping.throwIfAborted();
      signal.throwIfAborted();
      if (state.groups.find(name)?.paused) throw paused(name);
      const { minOffset, maxOffset } = this.rangeOf(name.topic, queueId);
      // A consumer that kept running through an import asks for retries that its group now tracks itself.
      const first = isOwnRetries(name) ? Math.min(this.#offsets.of(name, queueId) ?? 0, maxOffset) : 0;
      if (offset < first) return answer("skipped", Math.max(first, minOffset));
      if (offset < minOffset) return answer("out-of-range", minOffset);
      if (offset > maxOffset) return answer("out-of-range", maxOffset);
      if (offset < maxOffset) {
        const queue = state.topics.get(name.topic).queue(queueId);
        const page = await pace(() => store.reader.read(queue, offset, selection)).catch((error: unknown) => {
          if (!hasCode(error, "offset_expired")) throw error;
        });
        if (!page) continue;
        journal.totals.delivered += page.records.length;
        if (page.records.length > 0) return answer("found", page.nextOffset, page.records);
        // Only a pull that has waited at the end of the queue keeps waiting when it meets messages with other tags.
        if (!waited) return answer("skipped", page.nextOffset);
        offset = page.nextOffset;
      } else if (clock.elapsed() >= deadlineMs)
        return answer(offset > asked ? "skipped" : "nothing-new", offset);
      else {
        waited = true;
        await polls.wait(name.topic, deadlineMs, signal);
      }
    }
  }
}

function paused({ topic, group }: GroupName): BrokerError {
  return new BrokerError("forbidden", {
    problem: `The group ${group} of ${topic} is paused`,
    remedy: "resume it",
  });
}
