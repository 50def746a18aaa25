import { hasCode, messageOf } from "../../runtime/errors.ts";
import { KeyedPool } from "../../runtime/keyed-pool.ts";
import { logger } from "../../runtime/logging.ts";
import { Mutex } from "../../runtime/mutex.ts";
import type { Scheduler } from "../../runtime/scheduler.ts";
import { explainFailure } from "../../store/disk/files.ts";
import { isControlTopic } from "../../store/format/topics.ts";
import type { ConsumeQueue } from "../../store/queues/consume-queue.ts";
import { forEachQueue } from "../../store/queues/for-each.ts";
import type { DeferredQuota } from "../deferred/quota.ts";
import type { QueuePosition } from "../groups/events.ts";
import type { GroupExpiry } from "../groups/expiry.ts";
import type { Group } from "../groups/group.ts";
import type { Core } from "../journal.ts";
import type { BrokerSettings } from "../settings.ts";
import { NO_POLICY, type Rules } from "../topics/policy.ts";
import type { Topic } from "../topics/topics.ts";
import { Hider, type Limits } from "./hider.ts";
import { bytesOf, limitsAt, limitsToFit, topicFull } from "./size-limit.ts";

const log = logger("broker", "retention");

/** A message is to be hidden within a minute of its expiry. */
const LONGEST_PERIOD_MS = 30_000;
/** A search that read this many messages only to find them wanted is repeated no sooner than a second later. */
const READ_IN_VAIN_PER_SECOND = 10_000;

export interface ExpirerParts extends Core {
  readonly quota: DeferredQuota;
  readonly expiry: GroupExpiry;
}

/** Decides which messages have had their time, by age, by size or for the store's sake, and has them hidden. */
export class Expirer {
  readonly #parts: ExpirerParts;
  readonly #locks = new KeyedPool((_topic: string) => new Mutex());
  /** By `Clock.elapsed`. */
  readonly #nextSearchAt = new WeakMap<ConsumeQueue, number>();

  constructor(parts: ExpirerParts, scheduler: Scheduler, { cleanDelay, cleanInterval }: BrokerSettings) {
    this.#parts = parts;
    const schedule = { delayMs: cleanDelay, periodMs: Math.min(cleanInterval, LONGEST_PERIOD_MS) };
    scheduler.schedule(
      "expire-topics",
      (signal) =>
        this.#applyPolicies(signal).catch((error: unknown) =>
          signal.aborted ? undefined : Promise.reject(error),
        ),
      schedule,
    );
  }

  /** By the topics' own policies and, for what the archive has of the other topics, by the store's retention. */
  async hideExpired(): Promise<void> {
    const { store } = this.#parts;
    await this.#applyPolicies();
    const archived = this.#queuesByTopic(
      (queue) => queue.minOffset < queue.logMinOffset && !this.#hasPolicy(queue.topic),
    );
    await this.#forEach(archived, async (hider, queues, { retentionMs }) => {
      const limits = new Map<ConsumeQueue, number>();
      for (const queue of queues)
        limits.set(queue, Math.min(queue.logMinOffset, await store.ages.firstUnexpired(queue, retentionMs)));
      await this.#hide(hider, limits);
    });
  }

  /** The log below an offset has `expired` by the store's retention, or else is dropped to make room. */
  async hideBelow(logOffset: number, expired: boolean): Promise<void> {
    const { store, journal } = this.#parts;
    const isDue = ({ topic }: ConsumeQueue): boolean =>
      expired ? !this.#hasPolicy(topic) : journal.rulesOf(topic).isDroppable;
    const due = this.#queuesByTopic(
      (queue) => (queue.minOffset < queue.logMinOffset || queue.reachesBelow(logOffset)) && isDue(queue),
    );
    await this.#forEach(due, async (hider, queues) => {
      // Its policy may have changed while it waited.
      if (isDue(queues[0] as ConsumeQueue)) await this.#hide(hider, await limitsAt(store, queues, logOffset));
    });
  }

  /** For a store with no archive, whose messages expire as their segment is deleted. */
  async beforeDeleting(logOffset: number): Promise<void> {
    const { store, state, expiry } = this.#parts;
    for (const [topic, queues] of this.#queuesByTopic((queue) => queue.reachesBelow(logOffset))) {
      const groups = state.groups.ofTopic(topic);
      if (groups.length === 0) continue;
      const limits = await limitsAt(store, queues, logOffset);
      for (const group of groups) await expiry.noteUnseen(group, limits);
    }
  }

  /** Gives a floor to every queue that has records below a log offset. */
  pinBelow(logOffset: number): Promise<void> {
    const due = this.#queuesByTopic(
      (queue) => queue.visibility.floor === undefined && queue.reachesBelow(logOffset),
    );
    return this.#forEach(due, (hider, queues) => hider.pin(queues));
  }

  /** For a send to a topic that has reached its `maxSize`. Afterwards the topic has room, or a `refusal`. */
  async makeRoom(name: string): Promise<void> {
    const topic = this.#parts.state.topics.find(name);
    if (!topic?.isFull) return;
    await this.#parts.store.acknowledge();
    await this.#applyPolicy(topic).catch((error: unknown) => Promise.reject(explainFailure(error)));
  }

  /** Runs work that hides messages of a topic, after any other such work. */
  withHider<T>(name: string, work: (hider: Hider, rules: Rules) => Promise<T>): Promise<T> {
    const { journal, quota } = this.#parts;
    const lock = this.#locks.getOrCreate(name);
    const run = (): Promise<T> => {
      const rules = journal.rulesOf(name);
      return work(new Hider(this.#parts, quota, name, rules), rules);
    };
    return lock.run(run).finally(() => lock.isIdle && this.#locks.remove(name));
  }

  async #applyPolicies(signal?: AbortSignal): Promise<void> {
    const { store, state } = this.#parts;
    if (store.writeRefusal) return;
    const topics = [...state.topics].filter(({ policy }) => policy !== NO_POLICY);
    await forEachQueue(topics, signal, (topic) =>
      this.#applyPolicy(topic).catch((error: unknown) => passDamage(topic.name, error)),
    );
  }

  #applyPolicy(topic: Topic): Promise<void> {
    const { store, state } = this.#parts;
    return this.withHider(topic.name, async (hider, rules) => {
      const { policy, queues } = topic;
      if (state.topics.find(topic.name) !== topic || policy === NO_POLICY) return;
      const limits = new Map<ConsumeQueue, number>();
      if (Number.isFinite(rules.retentionMs)) {
        for (const queue of queues) limits.set(queue, await this.#firstUnexpired(queue, rules));
        if (limits.size > 0)
          await (rules.compacts ? this.#compact(hider, limits) : this.#hide(hider, limits));
      }
      const { maxSize } = policy;
      if (maxSize === undefined) return;
      const isOver = async (): Promise<boolean> => (await bytesOf(store, queues)) >= maxSize;
      if (rules.compacts && (await isOver())) await hider.hideSuperseded(limits);
      if (rules.whenFull === "drop-oldest" && (await isOver())) {
        await this.#hide(hider, await limitsToFit(store, queues, maxSize));
        // What the groups still want of the oldest may leave no room, unless newer ones that they have settled go.
        if (rules.keepsUnconsumed && (await isOver()))
          await this.#hide(hider, await limitsAt(store, queues, store.log.end));
      }
      const roomBytes = maxSize - (await bytesOf(store, queues));
      const refuses = roomBytes <= 0 && (rules.whenFull === "refuse" || rules.keepsUnconsumed);
      if (topic.policy === policy)
        topic.noteRoom(roomBytes, refuses ? topicFull(topic.name, maxSize, rules) : undefined);
    });
  }

  async #firstUnexpired(queue: ConsumeQueue, { retentionMs, keepsUnconsumed }: Rules): Promise<number> {
    const { store, state } = this.#parts;
    const byAge = await store.ages.firstUnexpired(queue, retentionMs);
    const sinceMs = store.clock.earliest() - retentionMs;
    return (keepsUnconsumed ? state.groups.ofTopic(queue.topic) : []).reduce(
      (first, { lateResults }) => Math.min(first, lateResults.firstOffsetAfter(queue.queueId, sinceMs)),
      byAge,
    );
  }

  async #hide(hider: Hider, limits: Limits): Promise<void> {
    const { store, state, journal, expiry } = this.#parts;
    const [first] = limits.keys();
    if (!first) return;
    const before = Array.from(limits.keys(), ({ visibility }) => visibility);
    if (!journal.rulesOf(first.topic).keepsUnconsumed)
      for (const group of state.groups.ofTopic(first.topic)) await expiry.noteUnseen(group, limits);
    if (!journal.rulesOf(first.topic).compacts) await hider.endCompaction(limits);
    await hider.hideBelow(limits);
    if (store.clock.elapsed() >= (this.#nextSearchAt.get(first) ?? Number.NEGATIVE_INFINITY)) {
      await hider.hideFiltered(limits);
      this.#nextSearchAt.set(
        first,
        store.clock.elapsed() + 1000 * Math.floor(hider.readInVain / READ_IN_VAIN_PER_SECOND),
      );
    }
    if ([...limits.keys()].every(({ visibility }, at) => visibility === before[at])) return;
    for (const group of state.groups.ofTopic(first.topic)) await expiry.countExpired(group);
  }

  /** A retry or dead letter that the quota had no room for is found lost by the pass after the one that hid it. */
  async #compact(hider: Hider, limits: Limits): Promise<void> {
    await hider.compactBelow(limits);
    for (const [group, messages] of Map.groupBy(hider.lost, (message) => message.group)) {
      const among = (tracked: Group["pending"]): QueuePosition[] =>
        messages.filter((each) => tracked.get(each.position) === each).map(({ position }) => position);
      await this.#parts.expiry.countExpired(group, {
        pending: among(group.pending),
        dead: among(group.dead),
      });
    }
  }

  #hasPolicy(topic: string): boolean {
    return (this.#parts.state.topics.find(topic)?.policy ?? NO_POLICY) !== NO_POLICY;
  }

  /** RocketMQ's own topics have queues too, and follow the store's settings. */
  #queuesByTopic(isChosen: (queue: ConsumeQueue) => boolean): [topic: string, queues: ConsumeQueue[]][] {
    const chosen = [...this.#parts.store.queues].filter(
      (queue) => !isControlTopic(queue.topic) && isChosen(queue),
    );
    return [...Map.groupBy(chosen, ({ topic }) => topic)];
  }

  #forEach(
    topics: [string, ConsumeQueue[]][],
    work: (hider: Hider, queues: ConsumeQueue[], rules: Rules) => Promise<void>,
  ): Promise<void> {
    return forEachQueue(topics, undefined, ([name, queues]) =>
      this.withHider(name, (hider, rules) => work(hider, queues, rules)).catch((error: unknown) =>
        passDamage(name, error),
      ),
    );
  }
}

/** Damage in one topic must not keep the others from expiring. What could not be hidden is kept. */
function passDamage(topic: string, error: unknown): void {
  if (!hasCode(error, "store_damaged")) throw error;
  log.error("Cannot tell what has expired of {topic}: {reason}", { topic, reason: messageOf(error) });
}
