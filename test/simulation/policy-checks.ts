/** Compares what a broker shows of a topic that has a policy with the model, and tells the model what it saw. */
import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import type { Message } from "../../src/api/types.ts";
import { hasCode } from "../../src/runtime/errors.ts";
import { matchesIn } from "./archive-files.ts";
import { type Calls, ifAlive } from "./calls.ts";
import { checkSighting, type Entry, type GroupName, type PolicyTopic, policyIn } from "./policy-model.ts";
import type { Random } from "./random.ts";
import type { Life } from "./workload.ts";

const ALL = { limit: 1000 };
const MARKS = /<m\d+>/g;
const IDS_LOOKED_UP = 4;

export const markOf = (serial: number): string => `<m${serial}>`;

export function checkScrubbed({ disk }: Life, topics: readonly PolicyTopic[]): void {
  const entries = topics.flatMap((topic) => [...topic.entries.values()]);
  const scrubbed = new Set(entries.filter(({ erasure }) => erasure === "scrubbed").map(({ mark }) => mark));
  if (scrubbed.size === 0) return;
  for (const [mark, path] of matchesIn(disk.find("/data"), "/data", MARKS))
    assert.ok(!scrubbed.has(mark), `Erased bytes are left after a clean: ${mark} in ${path}`);
}

/** For use while none of the workload's calls is under way. Timers and the cleaner may be at work. */
export class TopicCheck {
  readonly #life: Life;
  readonly #topic: PolicyTopic;
  readonly #calls: Calls;
  readonly #random: Random;
  readonly #nextSerial: number;

  constructor(life: Life, topic: PolicyTopic, calls: Calls, random: Random, nextSerial: number) {
    this.#life = life;
    this.#topic = topic;
    this.#calls = calls;
    this.#random = random;
    this.#nextSerial = nextSerial;
  }

  /** A start ends every doubt about the topic's settings, and about the messages that it still shows. */
  async afterStart(): Promise<void> {
    const [life, topic] = [this.#life, this.#topic];
    topic.noteAllowed(life);
    const info = (await this.#ask(life.broker.topics())).find(({ name }) => name === topic.name);
    assert.ok((info?.queues.length ?? 0) >= topic.queueCount, `Lost queues of ${topic.name}`);
    if (!info) return;
    const policy = topic.policies.find((each) => isDeepStrictEqual(each, policyIn(info)));
    assert.ok(policy, `Lost the policy or the metadata of ${topic.name}`);
    const groups = (await this.#ask(life.broker.groups(topic.name))).map(({ name }) => name as GroupName);
    for (const group of topic.madeGroups) assert.ok(groups.includes(group), `Lost the group ${group}`);
    await this.#ask(life.broker.store.flush());
    topic.policies = [policy];
    topic.queueCount = info.queues.length;
    topic.groups.clear();
    for (const group of groups) topic.groups.set(group, "made");

    const before = await this.survey();
    for (const entry of before) Object.assign(entry, { mayBeHidden: false, mayBeRemoved: false });
    const lookups = await this.#lookUp();
    for (const group of groups) await this.#checkDead(group);
    const after = await this.survey();
    for (const [what, isSought, found] of lookups)
      for (const entry of before)
        if (after.has(entry) && isSought(entry))
          assert.ok(found.includes(entry), `A look-up by ${what} misses ${entry.mark}`);
    life.tally.policyMessagesChecked += after.size;
  }

  /** Gives the messages that are delayed or in a queue. Each of the others must have been free to go. */
  async survey(): Promise<Set<Entry>> {
    const [life, topic] = [this.#life, this.#topic];
    const { broker } = life;
    const seen = new Set(
      (await this.#ask(broker.delayed(topic.name, ALL))).messages.map((each) => this.#see(each)),
    );
    // A timer that has just fired shows in its queue once that is acknowledged.
    await this.#ask(broker.store.acknowledge());
    for (const queue of (await this.#ask(broker.topic(topic.name))).queues.keys()) {
      let lastOffset = -1;
      for (const message of await this.#readQueue(queue)) {
        const [entry, { offset }] = [this.#see(message), message];
        assert.ok(offset > lastOffset, `Offsets go back at ${entry.mark}`);
        lastOffset = offset;
        if (!entry.place?.fact.holds)
          entry.place = { fact: this.#calls.observe(life), queue, offset, nextSerial: this.#nextSerial };
        if (offset < broker.store.queues.of(topic.name, queue).logMinOffset) life.tally.archiveReads++;
        seen.add(entry);
      }
    }
    for (const entry of topic.entries.values()) {
      if (seen.has(entry) || entry.hidden?.holds) continue;
      if (entry.send.holds && !topic.mayBeHidden(entry, life))
        assert.fail(
          `Lost a wanted message: ${entry.mark} of ${topic.name}, under ${JSON.stringify(topic.policies)}`,
        );
      entry.hidden = this.#calls.observe(life);
    }
    return seen;
  }

  #ask<T>(call: Promise<T>): Promise<T> {
    return ifAlive(this.#life, call);
  }

  #see(message: Message, mayBeHeld = false): Entry {
    const entry = this.#topic.entries.get(message.keys[0] as string);
    checkSighting(entry, message, mayBeHeld);
    entry.id = message.id;
    entry.storedAt ??= message.storedAt;
    if (!entry.send.holds) entry.send = this.#calls.observe(this.#life);
    return entry;
  }

  async #readQueue(queue: number): Promise<Message[]> {
    const limit = this.#random.pick([3, 1000, 1000]);
    const messages: Message[] = [];
    for (let offset: number | undefined; ; ) {
      const page = await this.#ask(this.#life.broker.read(this.#topic.name, { queue, offset, limit })).catch(
        (error: unknown) => {
          if (offset === undefined || !hasCode(error, "offset_expired")) throw error;
        },
      );
      if (!page) return this.#readQueue(queue);
      messages.push(...page.messages);
      if (page.nextOffset >= page.maxOffset) return messages;
      offset = page.nextOffset;
    }
  }

  async #lookUp(): Promise<[what: string, isSought: (entry: Entry) => boolean, found: Entry[]][]> {
    const [{ broker }, { name, entries }, random] = [this.#life, this.#topic, this.#random];
    const queued = new Set([...entries.values()].filter(({ place }) => place?.fact.holds));
    const { key, orderKey } = random.pick([...entries.values()]) ?? {};
    const lookups: [string, (entry: Entry) => boolean, Entry[]][] = [];
    for (const by of [{ key }, { orderKey }]) {
      const options = { ...by, order: random.pick(["oldest", "newest"] as const) };
      const matches = (entry: Entry): boolean =>
        (by.key ?? entry.key) === entry.key && (by.orderKey ?? entry.orderKey) === entry.orderKey;
      const { messages } = await this.#ask(broker.find(name, { ...options, ...ALL }));
      const found = messages.map((each) => this.#see(each));
      const what = JSON.stringify(options);
      assert.ok(
        found.every(matches) && new Set(found).size === found.length,
        `A look-up by ${what} finds too much`,
      );
      lookups.push([what, (entry) => queued.has(entry) && matches(entry), found]);
    }
    const known = [...entries.values()].filter(({ id }) => id);
    for (let count = Math.min(IDS_LOOKED_UP, known.length); count > 0; count--) {
      const entry = random.pick(known);
      // Between its timer and its queue, a message is found by neither.
      const isSought = queued.has(entry);
      const message = await this.#ask(broker.get(entry.id as string)).catch((error: unknown) => {
        if (!hasCode(error, "message_not_found")) throw error;
      });
      if (message) assert.equal(message.keys[0], entry.mark, `The id ${entry.id} finds another message`);
      const found = message ? [this.#see(message, true)] : [];
      lookups.push(["id", (each) => each === entry && isSought, found]);
    }
    return lookups;
  }

  async #checkDead(group: GroupName): Promise<void> {
    const { name, entries } = this.#topic;
    const { messages } = await this.#ask(this.#life.broker.dead(name, group, ALL));
    const dead = new Set(messages.map((each) => this.#see(each, true)));
    for (const entry of entries.values()) {
      const isKept = entry.settlements.some(
        (each) => each.group === group && each.isKeptDead && each.fact.holds,
      );
      assert.ok(!isKept || entry.mayBeRemoved || dead.has(entry), `Lost a dead letter: ${entry.mark}`);
    }
  }
}
