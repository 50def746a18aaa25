import { checkInteger, checkOptions } from "../../api/arguments.ts";
import { LIMITS } from "../../api/limits.ts";
import type { ListOptions, TopicInfo, TopicOptions } from "../../api/types.ts";
import { BrokerError, hasCode } from "../../runtime/errors.ts";
import { explainFailure } from "../../store/disk/files.ts";
import { ARCHIVE_FORMAT } from "../../store/format/version.ts";
import type { Timers } from "../deferred/timers.ts";
import { offsetOf, queueIdOf } from "../groups/events.ts";
import type { Core } from "../journal.ts";
import { pageOf } from "../listing.ts";
import type { Losses } from "../losses.ts";
import { changedPolicy, NO_POLICY, type Policy, shownPolicy } from "./policy.ts";
import type { Topic, Topics } from "./topics.ts";

const TOPIC_OPTIONS: ReadonlySet<string> = new Set(["queues", ...Object.keys(shownPolicy(NO_POLICY))]);

/** Makes, changes, describes, purges and deletes topics. */
export class TopicAdmin {
  readonly #core: Core;
  readonly #topics: Topics;
  readonly #timers: Timers;
  readonly #losses: Losses;

  constructor(core: Core, timers: Timers, losses: Losses) {
    this.#core = core;
    this.#topics = core.state.topics;
    this.#timers = timers;
    this.#losses = losses;
  }

  async list(options: ListOptions): Promise<TopicInfo[]> {
    const infos: TopicInfo[] = [];
    for (const topic of pageOf(this.#topics, ({ name }) => name, options)) infos.push(await this.info(topic));
    return infos;
  }

  async info(topic: Topic): Promise<TopicInfo> {
    const { store, state } = this.#core;
    const size = { messages: 0, bytes: 0 };
    for (const queue of topic.queues) {
      // Damage is no reason to hide the rest, nor is a failing disk, least of all once a change has been stored.
      const { count, bytes } = await store.sizes.of(queue).catch((error: unknown) => {
        if (!hasCode(explainFailure(error), "store_damaged", "store_full", "system_call_failed")) throw error;
        return { count: store.sizes.countFrom(queue, 0), bytes: 0 };
      });
      size.messages += Math.max(0, count - (queue.nextOffset - queue.maxOffset));
      size.bytes += bytes;
    }
    const { name, ranges: queues, policy } = topic;
    return { name, queues, ...shownPolicy(policy), ...size, delayed: state.timers.countOf(name) };
  }

  async put(name: string, options: TopicOptions = {}): Promise<TopicInfo> {
    const { store, journal } = this.#core;
    checkOptions(options, TOPIC_OPTIONS);
    const given =
      options.queues === undefined ? undefined : checkInteger("queues", options.queues, 1, LIMITS.queues);
    const plan = (): { topic: Topic | undefined; queues: number; policy: Policy } => {
      const topic = this.#topics.find(name);
      const queues = given ?? topic?.queueCount ?? 1;
      if (!topic) this.#topics.propose(name, queues);
      else if (topic.queueCount > queues) throw fewerQueues(topic);
      return { topic, queues, policy: changedPolicy(topic?.policy ?? NO_POLICY, options) };
    };
    const first = plan();
    const changesPolicy = first.policy !== (first.topic?.policy ?? NO_POLICY);
    if (first.policy !== NO_POLICY) {
      await store.format.require(ARCHIVE_FORMAT, "A topic's own policy");
      // A segment that was let go before the format rose cannot be kept any more.
      await store.deletion;
    }
    // A new policy may be what frees a full store, and a worker repeats its own as it starts. Neither counts as a send.
    const topic = await store.write(first.topic?.queueCount === first.queues ? "control" : "send", () => {
      const { topic, queues, policy } = plan();
      const isChanged = policy !== (topic?.policy ?? NO_POLICY);
      if (isChanged || topic?.queueCount !== queues)
        journal.record({ type: "topic", name, queues, ...(isChanged && { policy }) });
      return this.#topics.get(name);
    });
    // Even under `async`: if power loss took this record, the next start would expire what it protects.
    if (changesPolicy) await store.flush();
    return this.info(topic);
  }

  /** Resolves to how many messages there were. A control write, so that it works on a full store. */
  async purge(name: string): Promise<number> {
    const { store, state, journal, polls } = this.#core;
    this.#topics.get(name, "check the name");
    await store.format.require(ARCHIVE_FORMAT, "Purging a topic");
    await this.#losses.writeOff();
    const purged = await journal.write(() => {
      const { queues } = this.#topics.get(name, "check the name");
      const queued = queues.reduce(
        (sum, queue) => sum + store.sizes.countFrom(queue, 0) + queue.nextOffset - queue.maxOffset,
        0,
      );
      const prepared = state.transactions.saved.filter(({ topic }) => topic === name).length;
      const held = state.groups
        .ofTopic(name)
        .flatMap(({ pending, dead }) => [...pending.values(), ...dead.values()]);
      const hidden = held.filter(
        ({ position }) => offsetOf(position) < store.queues.of(name, queueIdOf(position)).minOffset,
      );
      const count =
        queued + prepared + state.timers.countOf(name) + new Set(hidden.map(({ position }) => position)).size;
      journal.record({ type: "topic-purged", name });
      return count;
    });
    await this.#timers.forgetOrphans();
    // Even under `async`: a power cut must not bring them back.
    await store.flush();
    polls.wake(name);
    return purged;
  }

  /** A control write, so that it works on a full store. */
  async delete(name: string): Promise<void> {
    const { polls, journal } = this.#core;
    await journal.write(() =>
      journal.record({ type: "topic-deleted", name: this.#topics.get(name, "check the name").name }),
    );
    polls.wake(name);
    await this.#timers.forgetOrphans();
  }
}

function fewerQueues({ name, queueCount }: Topic): BrokerError {
  return new BrokerError("topic_conflict", {
    problem: `The topic ${name} has ${queueCount} queues, and fewer would hide messages`,
    remedy: "keep that many, or use a new topic",
  });
}
