import { checkInteger, checkOptions, checkToggle } from "../../api/arguments.ts";
import { LIMITS } from "../../api/limits.ts";
import type { ListOptions, PurgeOptions, TopicInfo, TopicOptions } from "../../api/types.ts";
import { BrokerError, hasCode } from "../../runtime/errors.ts";
import { formatSize, MIB } from "../../runtime/units.ts";
import { explainFailure } from "../../store/disk/files.ts";
import { ARCHIVE_FORMAT, METADATA_FORMAT } from "../../store/format/version.ts";
import { checkAtMost, refuseIfMore } from "../at-most.ts";
import type { Timers } from "../deferred/timers.ts";
import { offsetOf, queueIdOf } from "../groups/events.ts";
import type { Core } from "../journal.ts";
import { pageOf } from "../listing.ts";
import type { Losses } from "../losses.ts";
import { checkMetadata, type Metadata, type MetadataChanges, NO_METADATA } from "./metadata.ts";
import { changedPolicy, NO_POLICY, type Policy, shownPolicy } from "./policy.ts";
import type { Topic, Topics } from "./topics.ts";

const TOPIC_OPTIONS: ReadonlySet<string> = new Set([
  "queues",
  ...Object.keys(shownPolicy(NO_POLICY)),
  "dedupWindow",
  "dedupBy",
  "metadata",
]);
const PURGE_OPTIONS: ReadonlySet<string> = new Set(["dryRun", "maxPurged"]);
/** Metadata is in memory and in every snapshot, so in a small store it gets only a share. */
const MOST_METADATA_BYTES = 32 * MIB;
const METADATA_SHARE = 1 / 32;

/** What a `put` comes to, as things stand. */
interface Plan {
  readonly topic: Topic | undefined;
  readonly queues: number;
  readonly policy: Policy;
  readonly metadata: MetadataChanges;
}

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
    const size: { messages: number; bytes: number; archivedBytes?: number } = { messages: 0, bytes: 0 };
    for (const queue of topic.queues) {
      // Damage is no reason to hide the rest, nor is a failing disk, least of all once a change has been stored.
      const { count, bytes, archivedBytes } = await store.sizes.of(queue).catch((error: unknown) => {
        if (!hasCode(explainFailure(error), "store_damaged", "store_full", "system_call_failed")) throw error;
        return { count: store.sizes.countFrom(queue, 0), bytes: 0, archivedBytes: 0 };
      });
      size.messages += Math.max(0, count - (queue.nextOffset - queue.maxOffset));
      size.bytes += bytes;
      if (archivedBytes > 0) size.archivedBytes = (size.archivedBytes ?? 0) + archivedBytes;
    }
    const { name, ranges: queues, policy, metadata } = topic;
    const info = { name, queues, ...shownPolicy(policy), ...size, delayed: state.timers.countOf(name) };
    return metadata.bytes > 0 ? { ...info, metadata: Object.fromEntries(metadata.pairs) } : info;
  }

  async put(name: string, options: TopicOptions = {}): Promise<TopicInfo> {
    const { store, journal } = this.#core;
    checkOptions(options, TOPIC_OPTIONS);
    const given =
      options.queues === undefined ? undefined : checkInteger("queues", options.queues, 1, LIMITS.queues);
    const wanted = checkMetadata(options.metadata);
    const plan = (): Plan => {
      const topic = this.#topics.find(name);
      const queues = given ?? topic?.queueCount ?? 1;
      if (!topic) this.#topics.propose(name, queues);
      else if (topic.queueCount > queues) throw fewerQueues(topic);
      const policy = changedPolicy(topic?.policy ?? NO_POLICY, options);
      return { topic, queues, policy, metadata: this.#changesTo(topic?.metadata ?? NO_METADATA, wanted) };
    };
    const first = plan();
    const changesPolicy = first.policy !== (first.topic?.policy ?? NO_POLICY);
    if (first.policy !== NO_POLICY) {
      await store.format.require(ARCHIVE_FORMAT, "A topic's own policy");
      // A segment that was let go before the format rose cannot be kept any more.
      await store.deletion;
    }
    if (wanted.some(([, value]) => value !== null))
      await store.format.require(METADATA_FORMAT, "A topic's metadata");
    // A new policy may be what frees a full store, and a worker repeats its own as it starts. Neither counts as a send.
    const topic = await store.write(first.topic?.queueCount === first.queues ? "control" : "send", () => {
      const { topic, queues, policy, metadata } = plan();
      const isChanged = policy !== (topic?.policy ?? NO_POLICY);
      const changes = { ...(isChanged && { policy }), ...(metadata.length > 0 && { metadata }) };
      if (isChanged || metadata.length > 0 || topic?.queueCount !== queues)
        journal.record({ type: "topic", name, queues, ...changes });
      return this.#topics.get(name);
    });
    // Even under `async`: if power loss took this record, the next start would expire what it protects.
    if (changesPolicy) await store.flush();
    return this.info(topic);
  }

  /** Resolves to how many messages there were. A control write, so that it works on a full store. */
  async purge(name: string, options: PurgeOptions = {}): Promise<number> {
    const { store, journal, polls } = this.#core;
    checkOptions(options, PURGE_OPTIONS);
    const { dryRun = false } = options;
    checkToggle("dryRun", dryRun);
    const maxPurged = checkAtMost("maxPurged", options.maxPurged);
    this.#topics.get(name, "check the name");
    if (dryRun) return this.#countAll(name);
    await store.format.require(ARCHIVE_FORMAT, "Purging a topic");
    await this.#losses.writeOff();
    const purged = await journal.write(() => {
      const count = this.#countAll(name);
      refuseIfMore("purged", count, maxPurged);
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

  /** The messages in its queues, the prepared and the delayed, and those that have expired but are held for a group. */
  #countAll(name: string): number {
    const { store, state } = this.#core;
    const { queues } = this.#topics.get(name, "check the name");
    const queued = queues.reduce(
      (sum, queue) => sum + store.sizes.countFrom(queue, 0) + queue.nextOffset - queue.maxOffset,
      0,
    );
    const prepared = state.transactions.saved.filter(({ topic }) => topic === name).length;
    const held = state.groups
      .ofTopic(name)
      .flatMap(({ pending, dead }) => [...pending.keys(), ...dead.keys()])
      .filter((position) => offsetOf(position) < store.queues.of(name, queueIdOf(position)).minOffset);
    return queued + prepared + state.timers.countOf(name) + new Set(held).size;
  }

  #changesTo(before: Metadata, wanted: MetadataChanges): MetadataChanges {
    const changes = before.changesFor(wanted);
    const addedBytes = before.with(changes).bytes - before.bytes;
    const limitBytes = Math.floor(
      Math.min(MOST_METADATA_BYTES, this.#core.store.budgetBytes * METADATA_SHARE),
    );
    if (addedBytes <= 0 || this.#topics.metadataBytes + addedBytes <= limitBytes) return changes;
    throw new BrokerError("quota_exceeded", {
      problem: `The metadata of all topics would pass its limit of ${formatSize(limitBytes)}`,
      remedy: "remove some, or delete topics that are no longer used",
    });
  }
}

function fewerQueues({ name, queueCount }: Topic): BrokerError {
  return new BrokerError("topic_conflict", {
    problem: `The topic ${name} has ${queueCount} queues, and fewer would hide messages`,
    remedy: "keep that many, or use a new topic",
  });
}
