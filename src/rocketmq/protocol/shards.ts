import type { Keelmq } from "../../api/types.ts";
import type { Broker } from "../../broker/broker.ts";
import type { ShardMap } from "../../broker/shard-map.ts";
import { quote } from "../../runtime/errors.ts";
import { ownerOf } from "../adapter/group-topics.ts";
import { StandIn, type StandInOptions } from "../adapter/shard-adapter.ts";
import { RESPONSE, Refusal } from "./codes.ts";
import type { Connection } from "./connection.ts";
import type { QueueName } from "./request.ts";

export interface Led {
  readonly id: number;
  readonly standIn: StandIn;
}

/** A queue that a client named, as its shard knows it. */
export interface Located {
  readonly standIn: StandIn;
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
  readonly #options: StandInOptions;
  readonly #standIns = new Map<Broker, StandIn>();
  #isClosed = false;

  constructor(map: ShardMap, { brokerName, clusterName }: Names, options: StandInOptions) {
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

  led(shard: number): StandIn | undefined {
    const broker = this.map.led(shard);
    if (!broker?.isOpen || this.#isClosed) return undefined;
    const known = this.#standIns.get(broker);
    if (known) return known;
    const standIn = new StandIn(broker, this.#options);
    this.#standIns.set(broker, standIn);
    broker.closed.then(() => this.#standIns.delete(broker));
    return standIn;
  }

  allLed(): Led[] {
    return this.map.shards.flatMap(({ id }) => {
      const standIn = this.led(id);
      return standIn ? [{ id, standIn }] : [];
    });
  }

  anyLed(): StandIn {
    const standIn = this.allLed()[0]?.standIn;
    if (!standIn) throw notLedHere("any shard");
    return standIn;
  }

  /** The shard that is led here and has an ordinary topic. It asks nobody, and so is the path of most requests. */
  having(topic: string): StandIn | undefined {
    for (const { id } of this.map.shards) {
      const standIn = this.led(id);
      if (standIn?.topics.find(topic)) return standIn;
    }
    return undefined;
  }

  /** Like `having`, and says why if there is none. */
  async of(topic: string): Promise<StandIn> {
    const standIn = this.having(topic);
    if (standIn) return standIn;
    const shard = await this.map.shardOf(topic, false);
    if (shard !== undefined && !this.led(shard)) throw notLedHere(quote(topic));
    const made = this.having(topic);
    if (made) return made;
    throw noTopic(topic);
  }

  /** Undefined for a queue of a group's own topic that belongs to another leader. */
  async locate(topic: string, queueId: number): Promise<Located | undefined> {
    if (ownerOf(topic) === undefined) {
      const standIn = this.having(topic) ?? (await this.of(topic));
      if (queueId < 0) throw noQueue(topic, queueId);
      standIn.topics.get(topic).queue(queueId);
      return { standIn, queueId };
    }
    if (queueId < 0 || queueId >= this.count) throw noQueue(topic, queueId);
    const standIn = this.led(queueId);
    return standIn && { standIn, queueId: 0 };
  }

  /** The queues of a topic that are led here, each with the name that clients know it by. */
  queuesOf(topic: string): (Located & { name: QueueName })[] {
    const led = this.allLed();
    return led.flatMap(({ id, standIn }) => {
      if (ownerOf(topic) !== undefined) {
        return {
          standIn,
          queueId: 0,
          name: { brokerName: this.nameOf(led[0]?.id ?? id), queueId: id, topic },
        };
      }
      return Array.from({ length: standIn.topics.find(topic)?.queueCount ?? 0 }, (_, queueId) => ({
        standIn,
        queueId,
        name: { brokerName: this.nameOf(id), queueId, topic },
      }));
    });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#isClosed = true;
    await Promise.all(Array.from(this.#standIns.values(), (standIn) => standIn[Symbol.asyncDispose]()));
  }
}

/** Producers try another broker after this code, and consumers try again with their next route. */
export function notLedHere(what: string): Refusal {
  return new Refusal(RESPONSE.notAvailable, `This broker does not lead ${what}; fetch the route again`);
}

export function noTopic(topic: string): Refusal {
  return new Refusal(RESPONSE.noTopic, `There is no topic ${quote(topic)}; create it, or send to it`);
}

function noQueue(topic: string, queueId: number): Refusal {
  return new Refusal(RESPONSE.error, `The topic ${quote(topic)} has no queue ${queueId}`);
}
