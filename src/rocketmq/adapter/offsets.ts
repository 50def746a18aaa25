import { totalmem } from "node:os";
import {
  type GroupName,
  offsetOf,
  positionOf,
  type QueuePosition,
  queueIdOf,
} from "../../broker/groups/events.ts";
import type { Group } from "../../broker/groups/group.ts";
import type { Core } from "../../broker/journal.ts";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import { isOwnRetries } from "../migration/groups-step.ts";
import { newGroup } from "./group-topics.ts";

/** Nearly every pull brings an offset. They are gathered for this long, so that consuming costs few flushes. */
const GATHER_MS = 200;
const WATCH_PERIOD_MS = 1000;
/** RocketMQ's measure of a queue so young that a new group reads it from the start. */
const YOUNG_BYTES = totalmem() * 0.4;

interface Unsaved {
  readonly name: GroupName;
  readonly offsets: Map<number, number>;
  /** If the group is moved before these are saved, they are out of date. */
  readonly soughtAtOffset: number | undefined;
}

/** The offsets of RocketMQ's consumers. They are the cursors of ordinary groups. */
export class Offsets {
  readonly #core: Core;
  readonly #task: Task;
  readonly #unsaved = new Map<string, Unsaved>();
  /** For each group that has been given an offset: the last seek that its consumers know of. */
  readonly #knownSeeks = new WeakMap<Group, number>();
  readonly #onSeek: (name: GroupName) => void;

  /** `onSeek` must tell the group's consumers, which would otherwise carry on from where they were. */
  constructor(core: Core, scheduler: Scheduler, onSeek: (name: GroupName) => void) {
    this.#core = core;
    this.#onSeek = onSeek;
    const watch = (): void => {
      for (const group of core.state.groups) this.#noticeSeek(group);
    };
    scheduler.schedule("watch-seeks", watch, { periodMs: WATCH_PERIOD_MS });
    this.#task = scheduler.schedule("save-offsets", () => this.#write());
  }

  /** Undefined if the group has none in this queue. */
  of(name: GroupName, queueId: number): number | undefined {
    const { state, store } = this.#core;
    const group = state.groups.find(name);
    const unsaved = this.#unsavedOf(name, group)?.offsets.get(queueId);
    if (unsaved !== undefined) return unsaved;
    if (group) return group.unplaced.includes(queueId) ? undefined : group.cursors[queueId];
    return isOwnRetries(name) ? (store.queues.find(name.topic, queueId)?.nextOffset ?? 0) : undefined;
  }

  /** The start of a queue that is young and has lost nothing. A topic that is made again does not start at 0. */
  async startIfYoung(topic: string, queueId: number): Promise<number | undefined> {
    const { store, state } = this.#core;
    const { log } = store;
    const queue = store.queues.find(topic, queueId);
    if (!queue) return 0;
    const { minOffset } = queue;
    if (minOffset > 0 && (state.topics.find(topic)?.madeAtOffset ?? 0) <= log.start) return undefined;
    const firstAt = (await store.reader.firstStored(queue, minOffset))?.logOffset ?? log.end;
    return log.end - firstAt <= YOUNG_BYTES ? minOffset : undefined;
  }

  /** Takes an offset from a consumer. It has effect at once, and is saved shortly. */
  note(name: GroupName, queueId: number, offset: number): void {
    const { topics, groups } = this.#core.state;
    const group = groups.find(name);
    if (group && this.#noticeSeek(group)) return;
    if (group) this.#knownSeeks.set(group, group.soughtAtOffset);
    const queue = topics.find(name.topic)?.queue(queueId);
    // Retries before the group's offset in its retry topic may have been imported, and must not be delivered twice.
    const least = isOwnRetries(name) ? (this.of(name, queueId) ?? 0) : 0;
    if (queue && offset >= least) this.move(name, queueId, Math.min(offset, queue.maxOffset));
  }

  /** Like `note`, for an offset that an operator chose. */
  move(name: GroupName, queueId: number, offset: number): void {
    if (offset === this.of(name, queueId)) return;
    const group = this.#core.state.groups.find(name);
    const unsaved = this.#unsavedOf(name, group) ?? {
      name,
      offsets: new Map<number, number>(),
      soughtAtOffset: group?.soughtAtOffset,
    };
    unsaved.offsets.set(queueId, offset);
    this.#unsaved.set(keyOf(name), unsaved);
    this.#task.wakeIn(GATHER_MS);
  }

  /** Resolves once all that was noted is in the log, and flushed. */
  save(): Promise<void> {
    return this.#task.run();
  }

  /** Every group, even one whose first offset has only just been noted. */
  async groups(): Promise<GroupName[]> {
    if (this.#unsaved.size > 0) await this.save();
    return Array.from(this.#core.state.groups, ({ id }) => id);
  }

  #noticeSeek(group: Group): boolean {
    if ((this.#knownSeeks.get(group) ?? group.soughtAtOffset) === group.soughtAtOffset) return false;
    this.#knownSeeks.set(group, group.soughtAtOffset);
    this.#onSeek(group.id);
    return true;
  }

  #unsavedOf(name: GroupName, group: Group | undefined): Unsaved | undefined {
    const unsaved = this.#unsaved.get(keyOf(name));
    const isCurrent = (unsaved?.soughtAtOffset ?? 0) === (group?.soughtAtOffset ?? 0);
    return isCurrent && (group || unsaved?.soughtAtOffset === undefined) ? unsaved : undefined;
  }

  async #write(): Promise<void> {
    const { store, journal } = this.#core;
    // In case the writes fail.
    if (this.#unsaved.size > 0 && !store.failure) this.#task.wakeIn(WATCH_PERIOD_MS);
    if (store.replicationRefusal) return;
    await Promise.all(
      [...this.#unsaved].map(([key, { name }]) =>
        journal.write(() => {
          this.#record(name);
          this.#unsaved.delete(key);
        }),
      ),
    );
  }

  #record(name: GroupName): void {
    const { state, journal } = this.#core;
    const topic = state.topics.find(name.topic);
    const group = state.groups.find(name);
    const unsaved = this.#unsavedOf(name, group);
    if (!topic || !unsaved) return;
    const cursors = [...unsaved.offsets]
      .filter(([queueId]) => queueId < topic.queueCount)
      .map(([queueId, offset]) => positionOf(queueId, Math.max(offset, topic.queue(queueId).minOffset)))
      .filter((position) => !group || mayMoveTo(group, position));
    if (cursors.length === 0) return;
    const passed = cursors.reduce((sum, position) => sum + (group ? advance(group, position) : 0), 0);
    const moved = journal.entryOf({ type: "offsets", ...name, cursors });
    journal.append(group ? [moved] : [newGroup(this.#core, name), moved]);
    journal.totals.acknowledged += passed;
    if (!group) this.#knownSeeks.set(state.groups.get(name), 0);
  }
}

function keyOf({ topic, group }: GroupName): string {
  return `${topic}@${group}`;
}

function advance({ cursors, unplaced }: Group, position: QueuePosition): number {
  const queueId = queueIdOf(position);
  return unplaced.includes(queueId) ? 0 : Math.max(0, offsetOf(position) - (cursors[queueId] ?? 0));
}

/** Messages that keelmq's own workers have blocked behind an order key must not be passed a second time. */
function mayMoveTo({ keys }: Group, position: QueuePosition): boolean {
  for (const { last } of keys.blocked)
    if (queueIdOf(last) === queueIdOf(position) && last >= position) return false;
  return true;
}
