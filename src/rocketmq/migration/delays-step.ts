/** Delayed messages, and the retries that wait among them. */

import { LIMITS } from "../../api/limits.ts";
import { PROPERTY } from "../../api/record/properties.ts";
import { destinationOf, parkedFor } from "../../broker/deferred/parked.ts";
import { dueAtOf, tally } from "../../broker/deferred/timer-records.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { SCHEDULE_TOPIC } from "../../store/format/tag-code.ts";
import { CONTROL_TOPIC, RETRY_PREFIX } from "../../store/format/topics.ts";
import { delayed, dueTimeOf, noting, TIMER_TOPIC } from "./delaying.ts";
import { readGroupFiles } from "./groups-step.ts";
import {
  hasMovedOn,
  type Move,
  moveIn,
  moveOut,
  NO_MOVE,
  pagesOf,
  type RecordSummary,
  realDestination,
  redraft,
  takeEach,
} from "./moves.ts";
import { DELAY_OFFSETS } from "./offset-files.ts";
import { takeFailure } from "./retries-step.ts";
import type { Parts, Step } from "./step.ts";
import { emptyTimerWheel } from "./timer-wheel.ts";

const CANCELS = "TIMER_DEL_UNIQKEY";

export const delaysStep: Step = {
  async prepareImport(config) {
    const offsets = await DELAY_OFFSETS.read(config);
    const groupFiles = await readGroupFiles(config);
    return async (parts) => {
      const take = (record: StoredRecord, sameId: RecordSummary[]): Move | Promise<Move> => {
        const topic = record.properties.get("REAL_TOPIC") ?? "";
        const group = topic.slice(RETRY_PREFIX.length);
        if (hasMovedOn(record, sameId)) return NO_MOVE;
        return topic.startsWith(RETRY_PREFIX) && groupFiles.subscriptions.has(group)
          ? takeFailure(parts, groupFiles, { record, sameId, group, isDead: false })
          : takeDelay(parts, record);
      };
      await takeEach(parts, SCHEDULE_TOPIC, (queueId) => offsets.get(String(queueId + 1)), take);
      // The wheel is not read: a timer that has fired, or been cancelled, has left a later record in the log.
      const cancelled = await cancellations(parts);
      await takeEach(
        parts,
        TIMER_TOPIC,
        () => 0,
        (record, sameId) => {
          const { id, properties } = record;
          const keys = [id, `${properties.get("REAL_TOPIC")}+${id}`];
          const isVoid = properties.has(CANCELS) || keys.some((key) => cancelled.has(slotKey(record, key)));
          return isVoid ? NO_MOVE : take(record, sameId);
        },
      );
    };
  },

  async writeConfig(config, { store }) {
    await DELAY_OFFSETS.update(config, (table) => {
      for (const { queueId, nextOffset } of store.queues.ofTopic(SCHEDULE_TOPIC))
        table.set(String(queueId + 1), nextOffset);
    });
    const { disk, clock } = store;
    const taken = store.queues.find(TIMER_TOPIC, 0)?.nextOffset;
    if (taken) await emptyTimerWheel(disk, store.paths, taken, clock.now());
  },

  async giveBack(parts) {
    const { store, state, journal, timers } = parts;
    for await (const records of timers.pages(store.log.end)) {
      await journal.writeEach(records, async (record) => {
        if (!(await timers.isPending(record))) return NO_MOVE;
        const { properties, logOffset, reconsumeTimes } = record;
        const dueAt = dueAtOf(record);
        const [to, added] = delayed(parts, destinationOf(properties), dueAt);
        const draft = redraft(record, { ...added, ...noting({ dueAt }, reconsumeTimes) });
        return () =>
          moveOut(parts, to, draft, {
            type: "timers-dropped",
            ...tally(parts, [record]),
            floor: logOffset + 1,
          });
      });
    }
    // What is still counted belongs to deleted topics.
    const { count, bytes } = state.timers;
    if (count > 0)
      await journal.write(() =>
        journal.record({ type: "timers-dropped", count, bytes, floor: store.log.end }),
      );
  },
};

async function takeDelay(parts: Parts, record: StoredRecord): Promise<Move> {
  const destination = await realDestination(parts, record);
  if (!destination) return NO_MOVE;
  const latest = parts.store.clock.now() + LIMITS.delayMs;
  // A timer behind those that have fired would never be seen.
  const dueAt = Math.max(Math.min(dueTimeOf(record), latest), parts.state.timers.next.term);
  return () =>
    moveIn(parts, record, CONTROL_TOPIC.timer, {
      ...parkedFor(destination),
      [PROPERTY.dueAt]: String(dueAt),
    });
}

/** A cancellation counts only against a timer of the same second. */
function slotKey(record: StoredRecord, key: string): string {
  return `${record.properties.get("TIMER_OUT_MS")} ${key}`;
}

async function cancellations({ store }: Parts): Promise<Set<string>> {
  const keys = new Set<string>();
  for await (const records of pagesOf(store, TIMER_TOPIC)) {
    for (const record of records) {
      const key = record.properties.get(CANCELS);
      if (key !== undefined) keys.add(slotKey(record, key));
    }
  }
  return keys;
}
