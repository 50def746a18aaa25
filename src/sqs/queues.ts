/** Finds the topic behind a queue's name, and keeps its group's settings in step with its attributes. */
import { LIMITS } from "../api/limits.ts";
import type { GroupInfo, Keelmq, TopicOptions } from "../api/types.ts";
import type { Clock } from "../runtime/clock.ts";
import { hasCode } from "../runtime/errors.ts";
import { KeyedPool } from "../runtime/keyed-pool.ts";
import { Mutex } from "../runtime/mutex.ts";
import type { Call, QueueRight } from "./call.ts";
import {
  GROUP,
  isQueueName,
  nameInUrl,
  queueNameOf,
  topicOf,
  topicPrefixesOf,
  twinTopicOf,
} from "./names.ts";
import { FIFO_POLICY, METADATA, Queue } from "./queue.ts";
import { noSuchQueue } from "./refusals.ts";

/** How long sends and receives may go by attributes that another broker or protocol has changed. */
const CACHE_MS = 1000;
const CACHED_QUEUES = 10_000;
const RIGHTS: readonly QueueRight[] = ["send", "consume", "read", "admin"];

interface Cached {
  readonly queue: Queue;
  readonly untilMs: number;
  /** At least as many as the group has leased through this broker. Undefined until the group has been checked. */
  leased: number | undefined;
}

export function maySee(name: string, call: Call): boolean {
  const topic = topicOf(name);
  return RIGHTS.some((right) => call.may(right, topic));
}

/** It comes before any look-up, so that a refusal does not tell whether the queue exists. */
export function authorize(name: string, right: QueueRight | "any", call: Call): void {
  if (!isQueueName(name)) throw noSuchQueue();
  if (right !== "any") call.authorize(right, topicOf(name));
  else if (!maySee(name, call)) call.authorize("read", topicOf(name));
}

/** The name of the queue that a request is about, if the caller has this right to it. */
export function nameFor(
  input: { QueueUrl?: string | undefined },
  right: QueueRight | "any",
  call: Call,
): string {
  const name = nameInUrl(input.QueueUrl ?? call.pathQueue);
  authorize(name, right, call);
  return name;
}

export class Queues {
  readonly #broker: Keelmq;
  readonly #clock: Clock;
  readonly #cache = new Map<string, Cached>();
  /** `putTopic` and `putGroup` make a missing topic, so neither may come between a look-up and a delete. */
  readonly #locks = new KeyedPool((_name: string) => new Mutex());

  constructor(broker: Keelmq, clock: Clock) {
    this.#broker = broker;
    this.#clock = clock;
  }

  /** Asks the broker, and not the cache. */
  async find(name: string): Promise<Queue | undefined> {
    if (!isQueueName(name)) return undefined;
    const usual = await this.#broker.topic(topicOf(name)).catch(undefinedIfMissing);
    if (usual?.metadata?.[METADATA.createdAt]) return new Queue(name, usual);
    // A queue that was made as a twin keeps its messages, even if a topic has since taken its usual name.
    const twin = await this.#broker.topic(twinTopicOf(name)).catch(undefinedIfMissing);
    const info = twin?.metadata?.[METADATA.createdAt] ? twin : (usual ?? twin);
    return info && new Queue(name, info);
  }

  async get(name: string): Promise<Queue> {
    const queue = await this.find(name);
    if (!queue) throw noSuchQueue();
    return queue;
  }

  /** Sorted by name. */
  async list(prefix = ""): Promise<Queue[]> {
    const found = new Map<string, Queue>();
    for (const start of topicPrefixesOf(prefix)) {
      for (const info of await this.#broker.topics({ prefix: start })) {
        const name = queueNameOf(info.name);
        if (!name?.startsWith(prefix) || found.get(name)?.timeOf("createdAt")) continue;
        const queue = new Queue(name, info);
        if (!found.has(name) || queue.timeOf("createdAt") || info.name === topicOf(name))
          found.set(name, queue);
      }
    }
    return [...found.values()].sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  /** The queues whose dead letters go to this one. */
  async sourcesOf(name: string): Promise<Queue[]> {
    return (await this.list()).filter(({ redrive }) => redrive?.target === name);
  }

  /** Undefined until the queue's first receive, if it was made as a topic. */
  groupOf({ topic }: Queue): Promise<GroupInfo | undefined> {
    return this.#broker.group(topic, GROUP).catch(undefinedIfMissing);
  }

  async counts(queue: Queue): Promise<{ ready: number; inFlight: number }> {
    const { lag, leased } = (await this.groupOf(queue)) ?? { lag: queue.info.messages, leased: 0 };
    return { ready: Math.max(0, lag - leased), inFlight: leased };
  }

  /**
   * Runs a send, a receive or a settlement on the cached queue. `work` must fail, having changed nothing, if the
   * topic or the group is missing. It then runs once more, on what the broker has now.
   */
  async use<T>(name: string, needs: "topic" | "group", work: (queue: Queue) => Promise<T>): Promise<T> {
    for (let isFirst = true; ; isFirst = false) {
      try {
        return await work(this.#cached(name, needs) ?? (await this.#load(name, needs)));
      } catch (error) {
        if (!isMissing(error)) throw error;
        this.#cache.delete(name);
        if (!isFirst) throw noSuchQueue();
      }
    }
  }

  noteLeased({ name }: Queue, count: number): void {
    const cached = this.#cache.get(name);
    if (cached?.leased !== undefined) cached.leased += count;
  }

  /** Whether the group has leased all that it may. Only a group that can be near that is asked. */
  async isAtLimit(queue: Queue): Promise<boolean> {
    const cached = this.#cache.get(queue.name);
    if (!cached?.leased || cached.leased < LIMITS.unsettled) return false;
    cached.leased = (await this.counts(queue)).inFlight;
    return cached.leased >= LIMITS.unsettled;
  }

  /** Runs a change to a queue, while this broker makes no other. */
  change<T>(name: string, work: () => Promise<T>): Promise<T> {
    return this.#locked(name, () => work().finally(() => this.#cache.delete(name)));
  }

  /** Within `change`. */
  async create(name: string, options: TopicOptions): Promise<void> {
    const info = await this.#broker.putTopic(topicOf(name), options).catch((error: unknown) => {
      if (!hasCode(error, "topic_conflict")) throw error;
      return this.#broker.putTopic(twinTopicOf(name), options);
    });
    this.#forgetSourcesOf(name);
    await this.reconcile(new Queue(name, info));
  }

  /** Within `change`. */
  async put({ name, topic }: Queue, options: TopicOptions): Promise<Queue> {
    return new Queue(name, await this.#broker.putTopic(topic, options));
  }

  /** Within `change`. */
  async delete({ name, topic }: Queue): Promise<void> {
    await this.#broker.deleteTopic(topic).catch(undefinedIfMissing);
    this.#forgetSourcesOf(name);
  }

  /** Within `change`. The attributes are the truth, so a crash between the topic's change and the group's heals here. */
  async reconcile(queue: Queue): Promise<GroupInfo> {
    const target = queue.redrive && (await this.find(queue.redrive.target));
    const wanted = queue.groupOptions(target?.topic === queue.topic ? undefined : target?.topic);
    const group = await this.groupOf(queue);
    const isInStep =
      group?.retriesExpire &&
      group.lease === wanted.lease &&
      group.maxAttempts === wanted.maxAttempts &&
      group.backoff.max === wanted.backoff?.max &&
      (group.deadLetterTopic ?? null) === wanted.deadLetterTopic;
    if (isInStep) return group;
    // A group can be missing because another broker has just deleted its topic.
    if (!group) await this.#broker.topic(queue.topic);
    // What died while its dead-letter queue was going would be out of every SQS client's sight.
    const takeBack = (): Promise<unknown> | undefined =>
      group?.deadLetterTopic && !wanted.deadLetterTopic
        ? this.#broker.redrive(queue.topic, GROUP)
        : undefined;
    await takeBack();
    const changed = await this.#broker.putGroup(queue.topic, GROUP, wanted);
    if (changed.dead > 0) await takeBack();
    return changed;
  }

  #forgetSourcesOf(target: string): void {
    for (const [name, { queue }] of this.#cache)
      if (queue.redrive?.target === target) this.#cache.delete(name);
  }

  #cached(name: string, needs: "topic" | "group"): Queue | undefined {
    const cached = this.#cache.get(name);
    if (!cached || this.#clock.elapsed() >= cached.untilMs) return undefined;
    return needs === "topic" || cached.leased !== undefined ? cached.queue : undefined;
  }

  #load(name: string, needs: "topic" | "group"): Promise<Queue> {
    return this.#locked(name, async () => {
      const loaded = this.#cached(name, needs);
      if (loaded) return loaded;
      this.#cache.delete(name);
      let queue = await this.get(name);
      if (queue.isFifo && queue.info.dedupBy !== FIFO_POLICY.dedupBy)
        queue = await this.put(queue, FIFO_POLICY);
      const leased = needs === "group" ? (await this.reconcile(queue)).leased : undefined;
      if (this.#cache.size >= CACHED_QUEUES) this.#cache.clear();
      this.#cache.set(name, { queue, leased, untilMs: this.#clock.elapsed() + CACHE_MS });
      return queue;
    });
  }

  async #locked<T>(name: string, work: () => Promise<T>): Promise<T> {
    const lock = this.#locks.getOrCreate(name);
    try {
      return await lock.run(work);
    } finally {
      if (lock.isIdle) this.#locks.remove(name);
    }
  }
}

function isMissing(error: unknown): boolean {
  return hasCode(error, "topic_not_found", "group_not_found");
}

function undefinedIfMissing(error: unknown): undefined {
  if (!isMissing(error)) throw error;
  return undefined;
}
