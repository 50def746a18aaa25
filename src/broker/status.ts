import type { Health, Status, TaskStatus } from "../api/types.ts";
import { VERSION } from "../runtime/version.ts";
import type { MessageStore } from "../store/message-store.ts";
import { countTags, lagOf } from "./groups/progress.ts";
import { ScanBudget } from "./groups/tag-counts.ts";
import type { Services } from "./services.ts";

/** Few, so that the status stays cheap to ask often. A longer backlog of a group with tags takes several calls. */
const SCANNED_ENTRIES = 50_000;

export function healthOf({ sendRefusal: refusal }: MessageStore): Health {
  return refusal
    ? { writable: false, refusal: { code: refusal.code, detail: refusal.message } }
    : { writable: true };
}

export async function statusOf(services: Services, startedAt: number, tasks: TaskStatus[]): Promise<Status> {
  const { store, state, journal, quota } = services;
  const { tasks: storeTasks, ...ofStore } = await store.status();
  return {
    version: VERSION,
    startedAt,
    ...healthOf(store),
    ...ofStore,
    topics: state.topics.size,
    groups: await groupSums(services),
    totals: { ...journal.totals },
    held: {
      delayed: state.timers.count,
      prepared: state.transactions.open.size,
      bytes: quota.usedBytes,
      quotaBytes: quota.limitBytes,
    },
    tasks: [...storeTasks, ...tasks],
  };
}

async function groupSums({ store, state, expiry }: Services): Promise<Status["groups"]> {
  const budget = new ScanBudget(SCANNED_ENTRIES);
  for (const group of [...state.groups])
    if (group.settings.tags.length > 0) await countTags(store, group, budget);
  const sums = { count: 0, lag: 0, dead: 0, expired: 0, atRisk: 0 };
  for (const group of state.groups) {
    const lag = lagOf(store, group);
    sums.count++;
    sums.lag += lag;
    sums.dead += group.dead.size;
    sums.expired += group.expired;
    if (lag > 0 && expiry.isAtRisk(group)) sums.atRisk++;
  }
  return sums;
}
