import type { Keelmq } from "../api/types.ts";
import type { Broker } from "./broker.ts";

export interface ShardInfo {
  readonly id: number;
  /** Its leader's address, if it has a leader. A shard that this process leads needs none: clients are already here. */
  readonly rocketmqAddress: string | undefined;
}

/** Where topics live, for a server that speaks for each shard that this process leads. */
export interface ShardMap {
  /** All shards, by id. */
  readonly shards: readonly ShardInfo[];
  /** The open broker of a shard that this process leads. */
  led(shard: number): Broker | undefined;
  /** Whether a producer may make a topic by sending to it. */
  readonly autoCreatesTopics: boolean;
  /** Where a topic lives; with `makesTopic`, chooses a shard for a new one. */
  shardOf(topic: string, makesTopic: boolean): Promise<number | undefined>;
  /** The whole broker or cluster, which reaches a topic whichever process leads its shard. */
  readonly mq: Keelmq;
}

export function loneShard(broker: Broker): ShardMap {
  return {
    shards: [{ id: 0, rocketmqAddress: undefined }],
    autoCreatesTopics: broker.autoCreatesTopics,
    led: (shard) => (shard === 0 && broker.isOpen ? broker : undefined),
    shardOf: async (topic, makesTopic) =>
      makesTopic || broker.topicMadeAt(topic) !== undefined ? 0 : undefined,
    mq: broker,
  };
}
