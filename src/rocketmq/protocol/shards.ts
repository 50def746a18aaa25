import type { Keelmq } from "../../api/types.ts";
import type { Broker } from "../../broker/broker.ts";
import type { ShardMap } from "../../broker/shard-map.ts";
import { quote } from "../../runtime/errors.ts";
import { ownerOf } from "../../store/format/topics.ts";
import { ShardAdapter, type ShardAdapterOptions } from "../adapter/shard-adapter.ts";
import { RESPONSE, Refusal } from "./codes.ts";
import type { Connection } from "./connection.ts";

/** Where clients with tracing on send their traces. Its name is reserved, so a cluster gives it no shard of its own accord. */
export const TRACE = { topic: "RMQ_SYS_TRACE_TOPIC", shard: 0, queues: 1 } as const;

export interface QueueName {
  readonly brokerName: string;
  readonly queueId: number;
  readonly topic: string;
}

export interface Led {
  readonly id: number;
  readonly adapter: ShardAdapter;
}

/** A queue that a client named, as its shard knows it. */
export interface Located {
  readonly adapter: ShardAdapter;
  readonly queueId: number;
}

export interface Names {
  readonly brokerName: string;
  readonly clusterName: string;
}

/**
 * Shows each shard as one of RocketMQ's brokers, and finds the shard that a request is for.
 *
 * Every shard has its own retry and dead-letter topic for a group, beside the topics that fail there. Shards can
 * share an address, and Go names no broker in a request, so for those two topics the queue id names the shard:
 * queue N is shard N's only queue. Each address offers them all, and those of other leaders are empty there.
 */
export class Shards implements AsyncDisposable {
  readonly map: ShardMap;
  readonly clusterName: string;
  readonly #brokerName: string;
  readonly #options: ShardAdapterOptions;
  readonly #adapters = new Map<Broker, ShardAdapter>();
  #isClosed = false;

  constructor(map: ShardMap, { brokerName, clusterName }: Names, options: ShardAdapterOptions) {
    this.map = map;
    this.clusterName = clusterName;
    this.#brokerName = brokerName;
    this.#options = options;
  }

  get mq(): Keelmq {
    return this.map.mq;
  }

  /** How many queues a group's own topics have. */
  get count(): number {
    return (this.map.shards.at(-1)?.id ?? 0) + 1;
  }

  nameOf(shard: number): string {
    return shard === 0 ? this.#brokerName : `${this.#brokerName}-${shard}`;
  }

  /** The shards that have a leader, each with the address at which this client reaches it. */
  reachable({ own }: Connection): { id: number; address: string }[] {
    return this.map.shards.flatMap(({ id, rocketmqAddress }) => {
      const address = rocketmqAddress ?? (this.map.led(id) && own.text);
      return address === undefined ? [] : [{ id, address }];
    });
  }

  led(shard: number): ShardAdapter | undefined {
    const broker = this.map.led(shard);
    if (!broker?.isOpen || this.#isClosed) return undefined;
    const known = this.#adapters.get(broker);
    if (known) return known;
    const adapter = new ShardAdapter(broker, this.#options);
    this.#adapters.set(broker, adapter);
    broker.closed.then(() => this.#adapters.delete(broker));
    return adapter;
  }

  allLed(): Led[] {
    return this.map.shards.flatMap(({ id }) => {
      const adapter = this.led(id);
      return adapter ? [{ id, adapter }] : [];
    });
  }

  anyLed(): ShardAdapter {
    const adapter = this.allLed()[0]?.adapter;
    if (!adapter) throw notLedHere("any shard");
    return adapter;
  }

  /**
   * The shard that has an ordinary topic, if this broker leads it. It answers from memory, so most requests try it
   * first.
   */
  having(topic: string): ShardAdapter | undefined {
    for (const { id } of this.map.shards) {
      const adapter = this.led(id);
      if (adapter?.topics.find(topic)) return adapter;
    }
    return undefined;
  }

  /** Where an ordinary topic or the trace topic lives, whoever leads it. */
  async shardOf(topic: string): Promise<number | undefined> {
    return topic === TRACE.topic ? TRACE.shard : this.map.shardOf(topic, false);
  }

  /** Like `having`, and says why if there is none. The trace topic is made if it is missing. */
  async of(topic: string): Promise<ShardAdapter> {
    const adapter = this.having(topic);
    if (adapter) return adapter;
    const shard = await this.shardOf(topic);
    if (shard !== undefined && !this.led(shard)) throw notLedHere(quote(topic));
    if (topic === TRACE.topic) await this.led(TRACE.shard)?.call(({ intake }) => intake.makeTopic(topic));
    const made = this.having(topic);
    if (made) return made;
    throw noTopic(topic);
  }

  /** Undefined for a queue of a group's own topic that belongs to another leader. */
  async locate(topic: string, queueId: number): Promise<Located | undefined> {
    if (ownerOf(topic) === undefined) {
      const adapter = this.having(topic) ?? (await this.of(topic));
      if (queueId < 0) throw noQueue(topic, queueId);
      adapter.topics.get(topic).queue(queueId);
      return { adapter, queueId };
    }
    if (queueId < 0 || queueId >= this.count) throw noQueue(topic, queueId);
    const adapter = this.led(queueId);
    return adapter && { adapter, queueId: 0 };
  }

  /** The queues of a topic that are led here, each with the name that clients know it by. */
  queuesOf(topic: string): (Located & { name: QueueName })[] {
    const led = this.allLed();
    return led.flatMap(({ id, adapter }) => {
      if (ownerOf(topic) !== undefined) {
        return {
          adapter,
          queueId: 0,
          name: { brokerName: this.nameOf(led[0]?.id ?? id), queueId: id, topic },
        };
      }
      return Array.from({ length: adapter.topics.find(topic)?.queueCount ?? 0 }, (_, queueId) => ({
        adapter,
        queueId,
        name: { brokerName: this.nameOf(id), queueId, topic },
      }));
    });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#isClosed = true;
    await Promise.all(Array.from(this.#adapters.values(), (adapter) => adapter[Symbol.asyncDispose]()));
  }
}

/** A group's own topics and the trace topic always have a route, and are stored once they are used. */
export function isMadeOnUse(topic: string): boolean {
  return topic === TRACE.topic || ownerOf(topic) !== undefined;
}

/** Producers try another broker after this code, and consumers try again with their next route. */
export function notLedHere(what: string): Refusal {
  return new Refusal(RESPONSE.notAvailable, `This broker does not lead ${what}; fetch the route again`);
}

export function noTopic(topic: string): Refusal {
  return new Refusal(RESPONSE.noTopic, `There is no topic ${quote(topic)}; check the name, or create it`);
}

function noQueue(topic: string, queueId: number): Refusal {
  return new Refusal(RESPONSE.error, `The topic ${quote(topic)} has no queue ${queueId}`);
}
