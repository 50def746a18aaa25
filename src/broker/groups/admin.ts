import { checkOptions, checkToggle, invalid } from "../../api/arguments.ts";
import { checkName } from "../../api/names.ts";
import { randomEpochTag } from "../../api/record/ids.ts";
import type { GroupInfo, GroupOptions, ListOptions, SeekOptions, Sought } from "../../api/types.ts";
import { quote } from "../../runtime/errors.ts";
import { warnOnce } from "../../runtime/warnings.ts";
import { JOBS_FORMAT } from "../../store/format/version.ts";
import { checkAtMost, refuseIfMore } from "../at-most.ts";
import type { Core } from "../journal.ts";
import { pageOf } from "../listing.ts";
import type { Topic } from "../topics/topics.ts";
import type { Deadlines } from "./deadlines.ts";
import type { GroupName, SwitchEvent } from "./events.ts";
import type { Forwarder } from "./forwarder.ts";
import type { Group } from "./group.ts";
import {
  checkPosition,
  DEFAULT_SETTINGS,
  hasLimits,
  hasRetryRules,
  isSameFilter,
  settingsOf,
} from "./options.ts";
import { effectOfSeek, infoOf } from "./progress.ts";
import { ScanBudget } from "./tag-counts.ts";

const SEEK_OPTIONS: ReadonlySet<string> = new Set(["to", "dryRun", "maxSkipped", "maxReplayed"]);

/** Gives the offset in each of a topic's queues, within the write that uses it. */
type OffsetsOf = (topic: Topic) => number[];

interface CountedSeek extends Sought {
  readonly targets: readonly number[];
}

/** Makes, describes, moves and deletes groups. */
export class GroupAdmin {
  readonly #core: Core;
  readonly #deadlines: Deadlines;
  readonly #forwarder: Forwarder;

  constructor(core: Core, deadlines: Deadlines, forwarder: Forwarder) {
    this.#forwarder = forwarder;
    this.#core = core;
    this.#deadlines = deadlines;
  }

  get(name: GroupName): Group {
    const { topics, groups } = this.#core.state;
    topics.get(name.topic);
    return groups.get(name);
  }

  async info(name: GroupName): Promise<GroupInfo> {
    await this.#deadlines.settled();
    return infoOf(this.#core.store, this.get(name), this.#core.journal.rulesOf(name.topic));
  }

  async list(topic: string | undefined, options: ListOptions): Promise<GroupInfo[]> {
    const { topics, groups } = this.#core.state;
    await this.#deadlines.settled();
    const listed = topic === undefined ? groups : groups.ofTopic(topics.get(topic).name);
    const infos: GroupInfo[] = [];
    const budget = new ScanBudget();
    for (const group of pageOf(listed, ({ id }) => `${id.topic}/${id.group}`, options, topic)) {
      infos.push(await infoOf(this.#core.store, group, this.#core.journal.rulesOf(group.id.topic), budget));
    }
    return infos;
  }

  /** A worker may start before the first send, so a missing topic is made too. */
  async put(name: GroupName, options: GroupOptions): Promise<void> {
    const { state, polls, journal } = this.#core;
    const { topics, groups } = state;
    checkName("group", name.group);
    const given = settingsOf(options, DEFAULT_SETTINGS);
    if (given.deadLetterTopic === name.topic)
      throw invalid(`deadLetterTopic is ${quote(name.topic)}, which the group reads`, "name another topic");
    const { format } = this.#core.store;
    if (hasLimits(given)) await format.require(JOBS_FORMAT, "A group's timeout or limit");
    if (hasRetryRules(given)) await format.require(JOBS_FORMAT, "A deadLetterTopic or retriesExpire");
    const offsetsOf = await this.#resolveStart(
      topics.find(name.topic),
      checkPosition(options.from ?? "earliest", "from"),
    );
    await journal.writeRewinding(() => {
      const group = groups.find(name);
      const settings = settingsOf(options, group?.settings ?? DEFAULT_SETTINGS);
      if (group) {
        const before = group.settings.tags;
        if (JSON.stringify(settings) !== JSON.stringify(group.settings))
          journal.record({ type: "group", ...name, settings });
        if (!isSameFilter(before, settings.tags)) warnOfNewFilter(name, before, settings.tags);
        for (const message of group.pending.values())
          if (group.isDue(message)) this.#deadlines.review(message);
        this.#deadlines.catchUp();
        this.#forwarder.wake(group);
        return;
      }
      const topic = topics.find(name.topic);
      const cursors = offsetsOf(topic ?? topics.proposeOnFirstUse(name.topic, this.#core.autoCreatesTopics));
      const made = journal.entryOf({ type: "group", ...name, settings, secret: randomEpochTag(), cursors });
      journal.append(
        topic ? [made] : [journal.entryOf({ type: "topic", name: name.topic, queues: 1 }), made],
      );
    });
    polls.wake(name.topic);
  }

  async switch(name: GroupName, type: SwitchEvent["type"]): Promise<void> {
    const { polls, journal } = this.#core;
    await journal.write(() => journal.record({ type, ...this.get(name).id }));
    polls.wake(name.topic);
  }

  async seek(name: GroupName, options: SeekOptions): Promise<Sought> {
    checkOptions(options, SEEK_OPTIONS);
    const { dryRun = false } = options;
    checkToggle("dryRun", dryRun);
    const to = checkPosition(options.to, "to");
    const maxSkipped = checkAtMost("maxSkipped", options.maxSkipped);
    const maxReplayed = checkAtMost("maxReplayed", options.maxReplayed);
    const { store, state, polls, journal } = this.#core;
    const group = this.get(name);
    const topic = state.topics.get(name.topic);
    // Under the group's mutex, so that no receive comes between the count and the move.
    return group.mutex.run(async () => {
      const offsetsOf = await this.#resolveStart(topic, to);
      const count = async (): Promise<CountedSeek> => {
        const targets = offsetsOf(topic);
        return { targets, ...(await effectOfSeek(store, group, targets)) };
      };
      if (dryRun) return effectOfSeek(store, group, offsetsOf(topic));
      const effect = await journal.writeRewinding(({ targets, skipped, replayed }: CountedSeek) => {
        refuseIfMore("skipped", skipped, maxSkipped);
        refuseIfMore("replayed", replayed, maxReplayed);
        // To where it was counted, so that a message sent since then is not skipped uncounted.
        const cursors = offsetsWithin(state.topics.get(name.topic), targets);
        journal.record({ type: "seek", ...this.get(name).id, cursors });
        return { skipped, replayed };
      }, count);
      polls.wake(name.topic);
      return effect;
    });
  }

  async #resolveStart(topic: Topic | undefined, start: "earliest" | "latest" | number): Promise<OffsetsOf> {
    if (start === "latest")
      return (current) =>
        Array.from({ length: current.queueCount }, (_, queueId) => current.queue(queueId).nextOffset);
    const found: number[] = [];
    if (typeof start === "number") {
      for (const queue of topic?.queues ?? [])
        found[queue.queueId] = await this.#core.store.reader.offsetAt(queue, start);
    }
    return (current) => offsetsWithin(current, found);
  }
}

/** For each queue: the offset that is given or, if there is none or it has expired, the oldest. */
function offsetsWithin(topic: Topic, offsets: readonly number[]): number[] {
  return Array.from({ length: topic.queueCount }, (_, queueId) => {
    const { minOffset, nextOffset } = topic.queue(queueId);
    return Math.max(minOffset, Math.min(nextOffset, offsets[queueId] ?? 0));
  });
}

/** Workers that disagree change the tags to and fro as they start, so each pair of filters is warned of once. */
function warnOfNewFilter({ topic, group }: GroupName, ...filters: readonly (readonly string[])[]): void {
  const [before, after] = filters.map((tags) =>
    tags.length === 0
      ? "every message"
      : `the tags [${[...new Set(tags)]
          .sort()
          .map((tag) => quote(tag))
          .join(", ")}]`,
  );
  const effect = filters[1]?.length ? "and it skips any other message" : "also those that asked for tags";
  warnOnce(
    "new filter",
    `The group ${group} of ${topic} took ${before}, and now takes ${after}. That holds for all its workers, ` +
      `${effect}; give each filter a group of its own`,
    `${topic}/${group}: ${[before, after].sort()}`,
  );
}
