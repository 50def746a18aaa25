import { totalmem } from "node:os";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import { type GroupName, offsetOf, type Place, placeOf, queueIdOf } from "../groups/events.ts";
import type { Group } from "../groups/group.ts";
import type { Journal } from "../journal.ts";
import { isOwnRetries } from "../rocketmq/groups-step.ts";
import { newGroup } from "./group-topics.ts";

/** Nearly every pull brings an offset. They are gathered for this long, so that consuming costs few flushes. */
const GATHER_MS = 200;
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
  readonly #journal: Journal;
  readonly #task: Task;
  readonly #unsaved = new Map<string, Unsaved>();

  constructor(journal: Journal, scheduler: Scheduler) {
    this.#journal = journal;
    this.#task = scheduler.schedule("save-offsets", () => this.#write());
  }

  /** Undefined if the group has none in this queue. */
  of(name: GroupName, queueId: number): number | undefined {
    const { state, store } = this.#journal;
    const group = state.groups.find(name);
    const unsaved = this.#unsavedOf(name, group)?.offsets.get(queueId);
    if (unsaved !== undefined) return unsaved;
    if (group) return group.unplaced.includes(queueId) ? undefined : group.cursors[queueId];
    return isOwnRetries(name) ? (store.queues.find(name.topic, queueId)?.nextOffset ?? 0) : undefined;
  }

  async isYoung(topic: string, queueId: number): Promise<boolean> {
    const { queues, log } = this.#journal.store;
    const queue = queues.find(topic, queueId);
    if (!queue || queue.maxOffset === 0) return true;
    return queue.minOffset === 0 && log.end - (await queue.entries(0, 1)).logOffset(0) <= YOUNG_BYTES;
  }

  /** Takes effect at once, and is saved shortly. */
  note(name: GroupName, queueId: number, offset: number): void {
    const queue = this.#journal.state.topics.find(name.topic)?.queue(queueId);
    // What lies before a group's place in its own retries may have been taken over, and must stay passed.
    const least = isOwnRetries(name) ? (this.of(name, queueId) ?? 0) : 0;
    if (queue && offset >= least) this.move(name, queueId, Math.min(offset, queue.maxOffset));
  }

  /** Like `note`, for an offset that an operator chose. */
  move(name: GroupName, queueId: number, offset: number): void {
    if (offset === this.of(name, queueId)) return;
    const group = this.#journal.state.groups.find(name);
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
    return Array.from(this.#journal.state.groups, ({ id }) => id);
  }

  #unsavedOf(name: GroupName, group: Group | undefined): Unsaved | undefined {
    const unsaved = this.#unsaved.get(keyOf(name));
    const isCurrent = (unsaved?.soughtAtOffset ?? 0) === (group?.soughtAtOffset ?? 0);
    return isCurrent && (group || unsaved?.soughtAtOffset === undefined) ? unsaved : undefined;
  }

  async #write(): Promise<void> {
    const journal = this.#journal;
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
    const journal = this.#journal;
    const topic = journal.state.topics.find(name.topic);
    const group = journal.state.groups.find(name);
    const unsaved = this.#unsavedOf(name, group);
    if (!topic || !unsaved) return;
    const cursors = [...unsaved.offsets]
      .filter(([queueId]) => queueId < topic.queueCount)
      .map(([queueId, offset]) => placeOf(queueId, Math.max(offset, topic.queue(queueId).minOffset)))
      .filter((place) => !group || mayMoveTo(group, place));
    if (cursors.length === 0) return;
    const passed = cursors.reduce((sum, place) => sum + (group ? advance(group, place) : 0), 0);
    const moved = journal.entryOf({ type: "offsets", ...name, cursors });
    journal.append(group ? [moved] : [newGroup(journal, name), moved]);
    journal.totals.acknowledged += passed;
  }
}

function keyOf({ topic, group }: GroupName): string {
  return `${topic}@${group}`;
}

function advance({ cursors, unplaced }: Group, place: Place): number {
  const queueId = queueIdOf(place);
  return unplaced.includes(queueId) ? 0 : Math.max(0, offsetOf(place) - (cursors[queueId] ?? 0));
}

/** Messages that keelmq's own workers have blocked behind an order key must not be passed a second time. */
function mayMoveTo({ chains }: Group, place: Place): boolean {
  for (const { blocked, last } of chains.values())
    if (blocked > 0 && queueIdOf(last) === queueIdOf(place) && last >= place) return false;
  return true;
}
