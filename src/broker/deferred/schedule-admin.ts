import { isDeepStrictEqual } from "node:util";
import { checkOptions } from "../../api/arguments.ts";
import { bodyBytes, impliedContentType } from "../../api/body.ts";
import { tooLarge } from "../../api/limits.ts";
import { bodyMembersOf } from "../../api/message.ts";
import { SCHEDULED_FIELDS } from "../../api/message-fields.ts";
import { checkName } from "../../api/names.ts";
import type { ListOptions, ScheduledMessage, ScheduleInfo, ScheduleOptions } from "../../api/types.ts";
import { BrokerError, quote } from "../../runtime/errors.ts";
import { formatSize, KIB, MIB } from "../../runtime/units.ts";
import { JOBS_FORMAT } from "../../store/format/version.ts";
import type { Core } from "../journal.ts";
import { pageOf } from "../listing.ts";
import { BATCH_MEMBERS, outgoingOf } from "../sending/outgoing.ts";
import { PARKING_BYTES } from "./parked.ts";
import { bytesOfSchedule, type MessageTemplate, type Schedule, type ScheduleName } from "./schedule-state.ts";
import type { Schedules } from "./schedules.ts";
import { checkTiming, dueAfter } from "./timing.ts";

const SCHEDULE_OPTIONS: ReadonlySet<string> = new Set([
  "cron",
  "zone",
  "every",
  "missed",
  "body",
  ...SCHEDULED_FIELDS,
]);
const LARGEST_MESSAGE_BYTES = 64 * KIB;
/** Schedules are in memory and in every snapshot, so in a small store they get only a share. */
const MOST_BYTES = 32 * MIB;
const BUDGET_SHARE = 1 / 32;

/** Makes, describes and deletes schedules. */
export class ScheduleAdmin {
  readonly #core: Core;
  readonly #firer: Schedules;

  constructor(core: Core, firer: Schedules) {
    this.#core = core;
    this.#firer = firer;
  }

  get(name: ScheduleName): Promise<ScheduleInfo> {
    return this.#core.store.acknowledge(infoOf(this.#find(name)));
  }

  list(options: ListOptions): Promise<ScheduleInfo[]> {
    const { store, state } = this.#core;
    return store.acknowledge(
      pageOf(state.schedules, ({ topic, name }) => `${topic}/${name}`, options).map(infoOf),
    );
  }

  /** A schedule whose timing stays the same keeps its next due time, whatever else changes. */
  async put({ topic: topicName, name }: ScheduleName, options: ScheduleOptions): Promise<ScheduleInfo> {
    const { store, state, journal, autoCreatesTopics } = this.#core;
    checkName("schedule", name);
    checkOptions(options, SCHEDULE_OPTIONS);
    const { cron, zone, every, missed, ...given } = options;
    const timing = checkTiming({ cron, zone, every, missed }, store.clock.now());
    const { draft, queueId } = outgoingOf(given.body, given, BATCH_MEMBERS, store.clock);
    if (draft.bodyBytes + draft.propertiesBytes > LARGEST_MESSAGE_BYTES)
      throw tooLarge(
        "A schedule's message",
        LARGEST_MESSAGE_BYTES,
        "store the data elsewhere, and send its address",
      );
    // It must fit beside the records that go with a firing.
    store.log.checkFits(draft.sizeUnder(topicName.length) + PARKING_BYTES);
    const wanted = { topic: topicName, name, timing, message: templateOf(given) };
    const topicOf = () =>
      state.topics.find(topicName) ?? state.topics.proposeOnFirstUse(topicName, autoCreatesTopics);
    topicOf().queueFor(draft, queueId);
    await store.format.require(JOBS_FORMAT, "A schedule");
    const info = await journal.write(() => {
      const before = state.schedules.find(wanted);
      if (before && isDeepStrictEqual({ ...wanted, nextAt: before.nextAt }, before)) return infoOf(before);
      this.#checkRoom(bytesOfSchedule(wanted) - (before ? bytesOfSchedule(before) : 0));
      const nowMs = store.clock.now();
      const keepsTime = before && isDeepStrictEqual({ ...before.timing, missed: timing.missed }, timing);
      const schedule = { ...wanted, nextAt: keepsTime ? before.nextAt : dueAfter(timing, nowMs, nowMs) };
      journal.append([
        ...journal.entriesForSending(topicOf(), []),
        journal.entryOf({ type: "schedule", ...schedule }),
      ]);
      return infoOf(schedule);
    });
    this.#firer.wake();
    return info;
  }

  delete(name: ScheduleName): Promise<void> {
    const { journal } = this.#core;
    return journal.write(() => {
      this.#find(name);
      journal.record({ type: "schedule-deleted", ...name });
    });
  }

  #find({ topic, name }: ScheduleName): Schedule {
    const { topics, schedules } = this.#core.state;
    topics.get(topic);
    const schedule = schedules.find({ topic, name });
    if (schedule) return schedule;
    checkName("schedule", name);
    throw new BrokerError("schedule_not_found", {
      problem: `The topic ${quote(topic)} has no schedule ${quote(name)}`,
      remedy: "check the name, or put the schedule",
    });
  }

  #checkRoom(addedBytes: number): void {
    const { store, state } = this.#core;
    const limitBytes = Math.floor(Math.min(MOST_BYTES, store.budgetBytes * BUDGET_SHARE));
    if (addedBytes <= 0 || state.schedules.bytes + addedBytes <= limitBytes) return;
    throw new BrokerError("quota_exceeded", {
      problem: `The schedules and their messages would pass their limit of ${formatSize(limitBytes)}`,
      remedy: "delete some, or make their messages smaller",
    });
  }
}

/** The members are in one order, and are copies, so that the same message is always the same template. */
function templateOf({ body, ...options }: ScheduledMessage): MessageTemplate {
  const { contentType = impliedContentType(body) } = options;
  const given = { ...options, contentType };
  const fields = Object.fromEntries(SCHEDULED_FIELDS.map((name) => [name, given[name]]));
  return JSON.parse(JSON.stringify({ ...fields, ...bodyMembersOf(bodyBytes(body)) }));
}

function infoOf({ topic, name, timing, message, nextAt }: Schedule): ScheduleInfo {
  return { topic, name, ...timing, ...structuredClone(message), nextAt };
}
