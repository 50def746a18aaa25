/**
 * Topics with lifetimes of their own: policies, groups, purges and erasures are drawn at random. A message may be
 * missing only if some policy let it go, and once it is gone it must stay so.
 */
import assert from "node:assert/strict";
import type { Delivery, EraseSelection, SendOptions, Sent } from "../../src/api/types.ts";
import type { BrokerSettings } from "../../src/broker/settings.ts";
import { hasCode } from "../../src/runtime/errors.ts";
import { Calls, ifAlive, newFact } from "./calls.ts";
import { checkScrubbed, markOf, TopicCheck } from "./policy-checks.ts";
import {
  checkSighting,
  type Entry,
  GROUPS,
  type GroupName,
  isFor,
  isOwedTo,
  type ModelPolicy,
  NO_POLICY,
  PolicyTopic,
} from "./policy-model.ts";
import type { Random } from "./random.ts";
import type { Scenario } from "./scenario.ts";
import type { Life, Stop, Workload } from "./workload.ts";

const TOPICS = ["p", "q", "r"];
const KEYS = ["ann", "bob", "cy", "di", "ed", "flo"];
const ORDER_KEYS = ["k1", "k2", "k3", "k4", "k5"];
const MOST_QUEUES = 3;
const LONGEST_WAIT_MS = 15_000;
/** No call takes as long, so a key with this much of its window left is still in use when the call arrives. */
const WINDOW_MARGIN_MS = 600_000;
const REFUSALS = [
  "overloaded",
  "stopping",
  "store_full",
  "already_delivered",
  "message_not_found",
  "transaction_ended",
];

/** What a script may fix of a message. The rest is drawn. */
type Draft = Partial<Pick<Entry, "key" | "orderKey" | "delayMs">> & { readonly bodyBytes?: number };

/** Its steps are public, so that a test can script them. Each must be awaited through `life.until`. */
export class PolicyWorkload implements Workload {
  readonly topics: readonly PolicyTopic[];
  readonly #random: Random;
  readonly #settings: BrokerSettings;
  readonly #calls: Calls;
  readonly #meetsSteps: boolean;
  #sent = 0;

  constructor(random: Random, { settings, hazards }: Scenario) {
    this.topics = TOPICS.map((name) => new PolicyTopic(name, settings));
    this.#random = random;
    this.#settings = settings;
    this.#meetsSteps = hazards.has("steps");
    this.#calls = new Calls(settings.flush === "sync", REFUSALS);
  }

  async act(life: Life): Promise<void> {
    await life.until(this.#step(life).catch((error: unknown) => this.#calls.excuse(life, error)));
  }

  noteClosed(): void {
    this.#calls.noteClosed();
  }

  noteStopped(stop: Stop): void {
    this.#calls.noteStopped(stop);
  }

  async check(life: Life): Promise<void> {
    this.#calls.throwIfBroken();
    checkScrubbed(life, this.topics);
    for (const topic of this.topics) {
      await this.#checkOf(life, topic).afterStart();
      const group = this.#random.pick(topic.madeGroups);
      if (group && this.#random.chance(0.05)) await this.#audit(life, topic, group);
    }
  }

  async put(life: Life, topic: PolicyTopic, changes: Partial<ModelPolicy>, queues = 1): Promise<void> {
    const policy = { ...(topic.policies.at(-1) as ModelPolicy), ...changes };
    if (policy.retention === 0 && !policy.keepUnconsumed && !policy.compact) policy.retention = 1;
    // After a doubt, only a whole policy has one outcome.
    const { note, ...given } =
      topic.policies.length > 1 ? policy : { ...changes, retention: policy.retention };
    const queueCount = life.broker.services.state.topics.find(topic.name)?.queueCount ?? 0;
    topic.policies.push(policy);
    for (const entry of topic.entries.values()) entry.windowMs = Math.min(entry.windowMs, topic.windowMs);
    const metadata = note === undefined ? undefined : { note };
    await ifAlive(
      life,
      life.broker.putTopic(topic.name, { ...given, metadata, ...(queues > queueCount && { queues }) }),
    );
    // Only a change of policy is promised to be durable.
    if (topic.queueCount < queues || topic.policies.length > 2 || metadata)
      await ifAlive(life, life.broker.store.flush());
    topic.noteAllowed(life);
    topic.policies = [policy];
    topic.queueCount = Math.max(topic.queueCount, queues);
  }

  send(life: Life, topic: PolicyTopic, draft: Draft = {}): Promise<void> {
    const entry = this.#draw(life, topic, draft);
    const [{ broker }, options] = [life, optionsOf(entry)];
    const sending =
      entry.serial % 5 === 0
        ? broker
            .sendBatch(topic.name, [{ ...options, body: entry.body }], { mustExist: true })
            .then(([sent]) => sent as Sent)
        : broker.send(topic.name, entry.body, options);
    return this.#calls.make(life, entry.send, sending, (sent) => noteSent(entry, sent));
  }

  async erase(life: Life, topic: PolicyTopic, selection: EraseSelection): Promise<void> {
    const { ids, key, orderKey } = selection;
    const chosen = [...topic.entries.values()].filter((entry) =>
      ids ? ids.includes(entry.id as string) : key ? entry.key === key : entry.orderKey === orderKey,
    );
    const erased = await this.#remove(life, chosen, () => life.broker.erase(topic.name, selection));
    for (const entry of erased) entry.erasure ??= "erased";
    life.tally.erasures += erased.length;
  }

  async clean(life: Life): Promise<void> {
    await ifAlive(life, this.#calls.answered);
    const topics = this.topics.filter(({ queueCount }) => queueCount > 0);
    // Where a step has put store times in doubt, messages expire only with their segment.
    const overdue = new Set(this.#meetsSteps ? [] : topics.flatMap((topic) => topic.overdue(life)));
    await ifAlive(life, life.broker.clean());
    for (const entry of topics.flatMap(({ entries }) => [...entries.values()])) {
      if (entry.erasure !== "erased") continue;
      entry.erasure = "scrubbed";
      life.tally.scrubbed++;
    }
    checkScrubbed(life, topics);
    for (const topic of topics)
      for (const entry of await this.#checkOf(life, topic).survey())
        assert.ok(!overdue.has(entry), `A message outlives its retention and a clean: ${entry.mark}`);
  }

  async #step(life: Life): Promise<void> {
    const random = this.#random;
    const topic = random.pick(this.topics);
    const group = random.pick(topic.madeGroups);
    const all = [...topic.entries.values()];
    // What is removed and not yet erased lies where an erasure can most easily miss it.
    const some =
      random.pick(
        random.pick([all, all.slice(-5), all.filter(({ removed, erasure }) => removed && !erasure)]),
      ) ?? all[0];
    const roll = random.below(100);
    if (topic.queueCount === 0 || roll < 9)
      await this.put(
        life,
        topic,
        this.#drawChanges(),
        random.chance(0.3) ? 1 + random.below(MOST_QUEUES) : 1,
      );
    else if (roll < 13 && some) await this.#repeat(life, topic);
    else if (roll < 56 || !some) {
      const sends = Array.from({ length: 1 + random.below(6) }, () => this.send(life, topic));
      if (random.chance(0.5)) await Promise.all(sends);
    } else if (roll < 60) await this.#prepare(life, topic);
    else if (roll < 80) {
      if (group && random.chance(0.08)) await this.#rewind(life, topic, group);
      else if (group) await this.#work(life, topic, group);
      if (random.chance(0.15)) await this.#makeGroup(life, topic, random.pick(["every", "red"] as const));
    } else if (roll < 86) {
      const { id, key, orderKey } = some;
      const selection = random.pick([
        { key },
        orderKey ? { orderKey } : { key },
        id ? { ids: [id] } : { key },
      ]);
      await this.erase(life, topic, selection);
      if (random.chance(0.4)) await this.clean(life);
    } else if (roll < 87) {
      await this.#remove(life, [...topic.entries.values()], () => life.broker.purge(topic.name));
      life.tally.purges++;
    } else if (roll < 90) await this.#cancel(life, topic);
    else if (roll < 94) await this.clean(life);
    else if (roll < 95) await this.#removeAtMostNone(life, topic, group);
    else {
      await ifAlive(life, this.#calls.answered);
      await this.#checkOf(life, topic).survey();
    }
  }

  /** Each call is refused or finds nothing to remove, so no message may go. */
  async #removeAtMostNone(
    life: Life,
    { name, entries }: PolicyTopic,
    group: string | undefined,
  ): Promise<void> {
    const { broker } = life;
    // Even the purge of an empty topic frees its idempotency keys.
    if (!group) for (const entry of entries.values()) entry.windowMs = 0;
    const call: Promise<unknown> = group
      ? broker.seek(name, group, { to: "latest", maxSkipped: 0 })
      : broker.purge(name, { maxPurged: 0 });
    await ifAlive(
      life,
      call.catch((error: unknown) => hasCode(error, "more_than_expected") || Promise.reject(error)),
    );
  }

  #draw(life: Life, topic: PolicyTopic, draft: Draft): Entry {
    const random = this.#random;
    const serial = this.#sent++;
    const mark = markOf(serial);
    const { bodyBytes = random.chance(0.1) ? 0 : 1 + random.below(random.pick([20, 400, 1500])), ...fixed } =
      draft;
    const entry: Entry = {
      serial,
      mark,
      body: bodyBytes === 0 ? "" : mark.padEnd(bodyBytes, "z"),
      attachment: serial % 3 === 0 ? `about ${mark}` : undefined,
      windowMs: serial % 2 === 0 ? topic.windowMs : 0,
      key: random.pick(KEYS),
      orderKey: random.chance(0.75) ? random.pick(ORDER_KEYS) : undefined,
      tag: random.pick(["red", "blue"]),
      sentAt: life.clock.trueNow,
      delayMs: random.chance(0.12) ? random.pick([5, 4000, LONGEST_WAIT_MS]) : 0,
      send: newFact(),
      mayBeHidden: false,
      mayBeRemoved: false,
      wasDelivered: false,
      settlements: [],
      ...fixed,
    };
    topic.entries.set(mark, entry);
    return entry;
  }

  #drawChanges(): Partial<ModelPolicy> {
    const random = this.#random;
    const retention = random.pick([1, 1000, 5000, 60_000, 3_600_000, "forever", null] as const);
    const ring = {
      maxSize: random.pick([2048, 8192]),
      whenFull: random.pick(["refuse", "drop-oldest", null] as const),
    };
    const others = random.pick<Partial<ModelPolicy>>([
      {},
      { note: random.pick([`note ${this.#sent}`, null]) },
      {
        dedupWindow: random.pick([2000, 3_600_000, 3_600_000, null]),
        dedupBy: random.pick(["key", "key", null] as const),
      },
    ]);
    const lifetime = random.pick<Partial<ModelPolicy>>([
      { ...NO_POLICY, retention },
      { ...NO_POLICY, retention: "forever" },
      { ...NO_POLICY, retention: random.pick([0, 1000]), keepUnconsumed: true },
      { ...NO_POLICY, retention: random.pick([0, 1000, null]), compact: true },
      { ...NO_POLICY, retention, ...ring },
      { retention },
      { keepUnconsumed: random.pick([true, false, null]) },
      { compact: random.chance(0.5) },
      ring,
    ]);
    return { ...lifetime, ...others };
  }

  #checkOf(life: Life, topic: PolicyTopic): TopicCheck {
    return new TopicCheck(life, topic, this.#calls, this.#random, this.#sent);
  }

  /** Sends that are under way may be reached or not. Gives the messages that certainly were, for good. */
  async #remove(life: Life, chosen: readonly Entry[], call: () => Promise<unknown>): Promise<Entry[]> {
    const reached = chosen.filter(({ send }) => send.holds);
    for (const entry of chosen) entry.mayBeRemoved = true;
    await ifAlive(life, call());
    for (const entry of reached) entry.removed = { refused: false, holds: true };
    return reached;
  }

  /** A topic's own window holds however early its messages go, except in a full store that drops them. */
  async #repeat(life: Life, topic: PolicyTopic): Promise<void> {
    if (this.#meetsSteps || this.#settings.whenFull === "drop-oldest") return;
    const isInUse = ({ id, send, removed, mayBeRemoved, sentAt, windowMs }: Entry): boolean =>
      !!id &&
      send.holds &&
      !removed &&
      !mayBeRemoved &&
      life.clock.trueNow + WINDOW_MARGIN_MS < sentAt + windowMs;
    const inUse = [...topic.entries.values()].filter(isInUse);
    const entry = this.#random.pick(inUse.filter(({ hidden }) => hidden)) ?? this.#random.pick(inUse);
    if (!entry) return;
    const { id } = await ifAlive(life, life.broker.send(topic.name, "again", { idempotencyKey: entry.mark }));
    assert.equal(id, entry.id, `Forgot an idempotency key: ${entry.mark}`);
  }

  async #cancel(life: Life, { entries }: PolicyTopic): Promise<void> {
    const entry = [...entries.values()].findLast(({ id, delayMs, removed }) => id && delayMs > 0 && !removed);
    if (!entry) return;
    entry.mayBeRemoved = true;
    entry.removed = newFact();
    await ifAlive(life, this.#calls.make(life, entry.removed, life.broker.cancel(entry.id as string)));
  }

  /** Commits it, rolls it back or leaves it open. */
  async #prepare(life: Life, topic: PolicyTopic): Promise<void> {
    const { broker, clock } = life;
    const entry = this.#draw(life, topic, { delayMs: 0 });
    Object.assign(entry, { mayBeRemoved: true, removed: { refused: false, holds: true } });
    const preparing = broker.send(topic.name, entry.body, { ...optionsOf(entry), prepare: true });
    await ifAlive(
      life,
      this.#calls.make(life, entry.send, preparing, (sent) => noteSent(entry, sent)),
    );
    const end = entry.id && this.#random.pick(["commit", "rollback", undefined]);
    if (end === "rollback") await broker.rollback(entry.id as string);
    if (end !== "commit") return;
    Object.assign(entry, { mayBeRemoved: false, removed: undefined, send: newFact(), sentAt: clock.trueNow });
    await this.#calls.make(life, entry.send, broker.commit(entry.id as string), (sent) =>
      noteSent(entry, sent),
    );
  }

  /** The group is then owed whatever is still to be seen. */
  async #rewind(life: Life, topic: PolicyTopic, group: GroupName): Promise<void> {
    const replace = (settlements: Entry["settlements"]): void => {
      for (const entry of topic.entries.values())
        if (entry.settlements.some((each) => each.group === group))
          entry.settlements = [...entry.settlements.filter((each) => each.group !== group), ...settlements];
    };
    replace([{ group, fact: newFact(), isKeptDead: false }]);
    await ifAlive(life, life.broker.seek(topic.name, group, { to: "earliest" }));
    await ifAlive(life, life.broker.store.flush());
    topic.noteAllowed(life);
    replace([]);
  }

  async #makeGroup(life: Life, topic: PolicyTopic, group: GroupName): Promise<void> {
    if (topic.groups.get(group) === "made") return;
    topic.groups.set(group, "in doubt");
    await ifAlive(life, life.broker.putGroup(topic.name, group, { tags: GROUPS[group], maxAttempts: 1000 }));
    await ifAlive(life, life.broker.store.flush());
    topic.noteAllowed(life);
    topic.groups.set(group, "made");
  }

  async #receive(
    life: Life,
    topic: PolicyTopic,
    group: GroupName,
    max: number,
  ): Promise<[Delivery, Entry][]> {
    // A lease whose answer is lost lapses into a retry too.
    const candidates = [...topic.entries.values()].filter(
      (entry) => !entry.wasDelivered && !entry.hidden?.holds,
    );
    for (const entry of candidates) entry.wasDelivered = true;
    const { messages } = await ifAlive(life, life.broker.receive(topic.name, group, { max, lease: 2000 }));
    for (const entry of candidates) entry.wasDelivered = messages.some(({ keys }) => keys[0] === entry.mark);
    return messages.map((delivery) => {
      const entry = topic.entries.get(delivery.keys[0] as string);
      checkSighting(entry, delivery, true);
      assert.ok(isFor(group, entry), `A group got another tag: ${entry.mark}`);
      const isSettled = entry.settlements.some((each) => each.group === group && each.fact.holds);
      assert.ok(!isSettled, `A settled message returned: ${entry.mark}`);
      return [delivery, entry];
    });
  }

  async #work(life: Life, topic: PolicyTopic, group: GroupName): Promise<void> {
    for (const received of await this.#receive(life, topic, group, 1 + this.#random.below(8))) {
      const kind = this.#random.pick(["ack", "ack", "ack", "ack", "retry", "dead", undefined] as const);
      if (kind) await this.#settle(life, topic, group, received, kind);
    }
  }

  /** An error's text quotes the message, and so must go when that is erased. */
  async #settle(
    life: Life,
    topic: PolicyTopic,
    group: GroupName,
    [{ receipt, queue, offset }, entry]: [Delivery, Entry],
    kind: "ack" | "retry" | "dead",
  ): Promise<void> {
    const fact = newFact();
    const failure = { receipt, error: `Cannot handle ${entry.mark}` };
    const settlement = {
      ack: { ack: [receipt] },
      retry: { retry: [{ ...failure, delay: this.#random.pick([0, LONGEST_WAIT_MS]) }] },
      dead: { dead: [failure] },
    }[kind];
    const settled = { group, fact, isKeptDead: false };
    if (kind !== "retry") entry.settlements.push(settled);
    const settling = this.#calls.make(
      life,
      fact,
      life.broker.settle(topic.name, group, settlement),
      ({ failed }) => {
        fact.refused = failed.length > 0;
      },
    );
    await ifAlive(life, settling);
    // One that was hidden under its lease is gone. Under a `maxSize`, the quota for what is held is small.
    if (kind !== "dead" || this.#settings.maxSize !== undefined) return;
    const { queues, reader } = life.broker.store;
    const reading = reader.readOne(queues.of(topic.name, queue), offset).catch(() => undefined);
    settled.isKeptDead = (await ifAlive(life, reading)) !== undefined;
  }

  /** Once its leases and retries have run out, a group must be given all that it is owed, whatever was taken away. */
  async #audit(life: Life, topic: PolicyTopic, group: GroupName): Promise<void> {
    const { clock } = life;
    const before = [...(await this.#checkOf(life, topic).survey())].filter(({ place }) => place?.fact.holds);
    clock.skip(clock.latestBelieved - clock.trueNow + LONGEST_WAIT_MS + 1);
    for (let received = await this.#receive(life, topic, group, 50); received.length > 0; ) {
      await Promise.all(received.map((each) => this.#settle(life, topic, group, each, "ack")));
      received = await this.#receive(life, topic, group, 50);
    }
    const after = await this.#checkOf(life, topic).survey();
    for (const entry of before)
      assert.ok(
        !after.has(entry) || !isOwedTo(group, entry),
        `The group ${group} is never given ${entry.mark}`,
      );
  }
}

function optionsOf({ mark, key, orderKey, tag, attachment, windowMs, delayMs }: Entry): SendOptions {
  const idempotencyKey = windowMs > 0 ? mark : undefined;
  return { keys: [mark, key], orderKey, tag, attachment, idempotencyKey, delay: delayMs || undefined };
}

function noteSent(entry: Entry, { id, queue, offset, storedAt }: Sent): void {
  entry.id = id;
  entry.storedAt = storedAt;
  if (offset !== undefined) entry.place = { fact: entry.send, queue, offset, nextSerial: entry.serial + 1 };
}
