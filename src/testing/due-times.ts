import type { Services } from "../broker/services.ts";
import { CONTROL_TOPIC } from "../store/format/topics.ts";

/**
 * The first time after now, and up to `untilMs`, at which a lease, a retry, a rate, a schedule or a delayed message
 * falls due. The tasks' own timers cannot tell: they ring every second, to follow a step of the clock.
 */
export async function nextDueAt({ state, store }: Services, untilMs: number): Promise<number> {
  const nowMs = store.clock.now();
  const span = { term: nowMs + 1, logOffset: 0, lastTerm: untilMs, limit: 1 };
  const [delayed] = state.timers.count > 0 ? await store.finder.inRange(span, CONTROL_TOPIC.timer) : [];
  return [
    state.groups.due.nextDueMs,
    state.groups.windows.nextDueMs,
    state.schedules.due.nextDueMs,
    delayed?.term,
  ].reduce<number>((first, dueAt = Infinity) => (dueAt > nowMs ? Math.min(first, dueAt) : first), untilMs);
}
