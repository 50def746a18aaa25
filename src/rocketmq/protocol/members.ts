import type { Clock } from "../../runtime/clock.ts";
import { KeyedPool } from "../../runtime/keyed-pool.ts";
import type { Producers, Question } from "../adapter/check-back.ts";
import type { Rights } from "./acl.ts";
import { REQUEST } from "./codes.ts";
import type { Connection } from "./connection.ts";

export const SILENCE_MS = 120_000;
/** The memory that a member or a subscription takes, with names of the greatest length. */
const ENTRY_BYTES = 512;

export interface Subscription {
  readonly topic: string;
  readonly subString: string;
  readonly expressionType: string;
  readonly subVersion: number;
  readonly classFilterMode: boolean;
}

export interface Consuming {
  readonly groupName: string;
  readonly consumeType: string;
  readonly messageModel: string;
  readonly consumeFromWhere: string;
  readonly subscriptionDataSet: readonly Subscription[];
}

export interface Client {
  readonly clientId: string;
  readonly language: string;
  readonly version: number;
  readonly connection: Connection;
  readonly rights: Rights;
}

export interface Member extends Client {
  /** On the clock's elapsed time. */
  readonly heardAtMs: number;
}

class GroupMembers {
  /** By client id. */
  readonly members = new Map<string, Member>();
  readonly subscriptions = new Map<string, Subscription>();
  /** As the newest heartbeat gave it. Producers have none. */
  consuming: Consuming | undefined;
  turn = 0;
}

/** Who is in each producer and consumer group. Clients send heartbeats to every broker, so each keeps its own list. */
export class Members implements Producers {
  readonly #clock: Clock;
  readonly #producers = new KeyedPool((_group: string) => new GroupMembers());
  readonly #consumers = new KeyedPool((_group: string) => new GroupMembers());
  /** Whoever is in a group is told of a change once, however many changes come together. */
  readonly #changed = new Set<string>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  consumersOf(group: string): Client[] {
    return [...(this.#consumers.get(group)?.members.values() ?? [])];
  }

  producersOf(group: string): Member[] {
    return [...(this.#producers.get(group)?.members.values() ?? [])];
  }

  consuming(group: string): Consuming | undefined {
    return this.#consumers.get(group)?.consuming;
  }

  subscriptionsOf(group: string): ReadonlyMap<string, Subscription> | undefined {
    return this.#consumers.get(group)?.subscriptions;
  }

  get consumerGroups(): string[] {
    return Array.from(this.#consumers, ([group]) => group);
  }

  get producerGroups(): string[] {
    return Array.from(this.#producers, ([group]) => group);
  }

  /** Roughly what is kept for the groups that a connection is in. */
  bytesOn(connection: Connection): number {
    let bytes = 0;
    for (const [, { members, subscriptions, consuming }] of [...this.#producers, ...this.#consumers]) {
      const own = [...members.values()].filter((member) => member.connection === connection);
      if (own.length === 0) continue;
      bytes += own.length * ENTRY_BYTES;
      for (const { subString } of new Set([
        ...subscriptions.values(),
        ...(consuming?.subscriptionDataSet ?? []),
      ]))
        bytes += ENTRY_BYTES + subString.length;
    }
    return bytes;
  }

  join(client: Client, producerGroups: readonly string[], consumers: readonly Consuming[]): void {
    if (client.connection.closed.aborted) return;
    const member = { ...client, heardAtMs: this.#clock.elapsed() };
    for (const group of producerGroups)
      this.#producers.getOrCreate(group).members.set(client.clientId, member);
    for (const consuming of consumers) {
      const roll = this.#consumers.getOrCreate(consuming.groupName);
      const isNew = roll.members.get(client.clientId)?.connection !== client.connection;
      roll.members.set(client.clientId, member);
      roll.consuming = consuming;
      if (subscribe(roll.subscriptions, consuming.subscriptionDataSet) || isNew)
        this.#changed.add(consuming.groupName);
    }
    this.#announce();
  }

  leave(connection: Connection, producerGroup: string | undefined, consumerGroup: string | undefined): void {
    this.#remove(
      (member, group, isConsumer) =>
        member.connection === connection && group === (isConsumer ? consumerGroup : producerGroup),
    );
  }

  disconnect(connection: Connection): void {
    this.#remove((member) => member.connection === connection);
  }

  forgetSilent(): void {
    const beforeMs = this.#clock.elapsed() - SILENCE_MS;
    this.#remove((member) => member.heardAtMs < beforeMs);
  }

  find(group: string, topic: string): ((question: Question) => void) | undefined {
    const roll = this.#producers.get(group);
    const ready = this.producersOf(group).filter(
      ({ connection, rights }) => !connection.isCongested && rights.may("PUB", topic),
    );
    const producer = roll && ready[roll.turn++ % ready.length];
    if (!producer) return undefined;
    return ({ id, logOffset, offsetId, record }) =>
      producer.connection.notify({
        code: REQUEST.checkTransaction,
        fields: {
          topic,
          tranStateTableOffset: "0",
          commitLogOffset: String(logOffset),
          msgId: id,
          transactionId: id,
          offsetMsgId: offsetId,
        },
        body: [record],
      });
  }

  #remove(isGone: (member: Member, group: string, isConsumer: boolean) => boolean): void {
    for (const rolls of [this.#producers, this.#consumers]) {
      const isConsumer = rolls === this.#consumers;
      for (const [group, { members }] of rolls) {
        for (const member of members.values()) {
          if (!isGone(member, group, isConsumer)) continue;
          members.delete(member.clientId);
          if (isConsumer) this.#changed.add(group);
        }
        if (members.size === 0) rolls.remove(group);
      }
    }
    this.#announce();
  }

  #announce(): void {
    for (const consumerGroup of this.#changed) {
      for (const { connection } of this.consumersOf(consumerGroup))
        connection.notify({ code: REQUEST.consumersChanged, fields: { consumerGroup } });
    }
    this.#changed.clear();
  }
}

/** Returns whether the set of topics has changed. */
function subscribe(known: Map<string, Subscription>, listed: readonly Subscription[]): boolean {
  const topics = new Set(listed.map(({ topic }) => topic));
  const hasChanged = topics.size !== known.size || listed.some(({ topic }) => !known.has(topic));
  for (const topic of known.keys()) if (!topics.has(topic)) known.delete(topic);
  for (const each of listed)
    if (each.subVersion >= (known.get(each.topic)?.subVersion ?? each.subVersion))
      known.set(each.topic, each);
  return hasChanged;
}
