import { checkWritableTopic } from "../api/names.ts";
import type { Operation } from "../api/operations.ts";
import type { Keelmq } from "../api/types.ts";
import type { CapableBroker } from "../broker/capabilities.ts";
import { topicNotMade } from "../broker/topics/not-made.ts";
import { BrokerError, hasCode, messageOf, stopping } from "../runtime/errors.ts";
import { ownerOf } from "../store/format/topics.ts";
import { FIRST_FORMAT } from "../store/format/version.ts";
import type { Member } from "./member.ts";
import { peerBroker } from "./peer-broker.ts";
import { Placements } from "./placements.ts";
import { noLeader, tooFewCopies } from "./refusals.ts";
import { shardPath } from "./replication/protocol.ts";
import { settingsFor } from "./shared-settings.ts";
import { noZooKeeper } from "./zookeeper/connection.ts";

/** How long a request waits for a leader. It covers a hand-over, and most of a fail-over. */
export const LEADER_WAIT_MS = 5000;
const RETRY_MS = 25;
/** A leader that has been replaced gets this long to answer what it was asked before. */
const LAST_ANSWERS_MS = 1000;
const ID_SHARD = /^([0-9A-F]{4})[0-9A-F]{28}$/i;

type Call<T> = (mq: CapableBroker) => Promise<T>;

interface RemoteLeader {
  readonly url: string;
  readonly mq: CapableBroker;
  readonly disconnect: AbortController;
}

/** Takes each call to the leader of its shard, in this process or another. */
export class Router {
  readonly placements: Placements;
  readonly #member: Member;
  readonly #remoteLeaders = new Map<number, RemoteLeader>();
  #listing: Promise<string[]> | undefined;
  #isClosed = false;

  constructor(member: Member) {
    this.#member = member;
    this.placements = new Placements(member.membership.session, (placedCount) =>
      member.loads.lightest(placedCount),
    );
  }

  get autoCreatesTopics(): boolean {
    const { options, membership } = this.#member;
    return settingsFor(options.settings, membership.view.config).autoCreateTopics;
  }

  get shardIds(): number[] {
    return [...this.#member.membership.view.shards.keys()];
  }

  localLeader(shard: number): Keelmq | undefined {
    return this.#member.shards.get(shard)?.broker;
  }

  leaderUrl(shard: number | undefined): string | undefined {
    const { shards, brokers } = this.#member.membership.view;
    return brokers.get(shards.get(shard as number)?.leader as number)?.url;
  }

  /** With `makesTopic`, a topic that is new is given a shard. Otherwise it has none. */
  async shardOf(topic: string, makesTopic: boolean): Promise<number | undefined> {
    const { placements } = this;
    if (typeof topic === "string" && ownerOf(topic) !== undefined) return this.#firstShardWith(topic);
    try {
      return (
        placements.known(topic) ?? (await (makesTopic ? placements.place(topic) : placements.find(topic)))
      );
    } catch (error) {
      if (!hasCode(error, "no_zookeeper")) throw error;
      // Topics that exist must keep working without ZooKeeper, so ask each shard whether it has this one.
      const asked = this.shardIds.map((shard) =>
        this.tryShard(shard, (mq) => mq.topic(topic)).then(() => shard),
      );
      const shard = await Promise.any(asked).catch(() => Promise.reject(error));
      placements.remember(topic, shard);
      return shard;
    }
  }

  /** A call about a topic that has no shard goes to any shard, which answers with the proper error. */
  async shardToAsk(topic: string, makesTopic: Operation["makesTopic"]): Promise<number> {
    this.#checkOpen();
    const known = this.placements.known(topic);
    if (known !== undefined) return known;
    const isBarred = makesTopic === "auto" && !this.autoCreatesTopics;
    const shard = await this.shardOf(topic, makesTopic !== undefined && !isBarred);
    if (shard !== undefined || !isBarred) return shard ?? this.#anyShard;
    // Refused here, since a shard that has yet to learn of the setting would make the topic with no placement.
    checkWritableTopic(topic);
    throw topicNotMade(topic, await this.#topicNames());
  }

  onTopic<T>(
    topic: string,
    makesTopic: Operation["makesTopic"],
    call: Call<T>,
    signal?: AbortSignal,
  ): Promise<T> {
    const known = this.placements.known(topic);
    if (known !== undefined) return this.onShard(known, call, signal);
    return this.shardToAsk(topic, makesTopic).then((shard) => this.onShard(shard, call, signal));
  }

  /**
   * An id that keelmq made names its shard, which is asked first. An id that a RocketMQ client chose does not,
   * so after a 404 the other shards are asked in turn.
   */
  async onId<T>(id: string, call: Call<T>): Promise<T> {
    const shardInId = Number.parseInt(ID_SHARD.exec(id)?.[1] ?? "", 16);
    const { shardIds } = this;
    const first = shardIds.includes(shardInId) ? shardInId : this.#anyShard;
    try {
      return await this.onShard(first, call);
    } catch (missing) {
      if (!isMissing(missing)) throw missing;
      let failure: unknown = missing;
      for (const shard of shardIds.filter((each) => each !== first)) {
        try {
          return await this.tryShard(shard, call);
        } catch (error) {
          if (!isMissing(error) && !isLeaderless(error)) throw error;
          if (isLeaderless(error) && first !== shardInId) failure = error;
        }
      }
      throw failure;
    }
  }

  /** Fails if any shard does, since a list with a shard left out would mislead. */
  onAll<T>(call: Call<T>): Promise<T[]> {
    return Promise.all(this.shardIds.map((shard) => this.onShard(shard, call)));
  }

  /** Calls the shard's leader. While there is none, it keeps trying for `LEADER_WAIT_MS`. */
  async onShard<T>(shard: number, call: Call<T>, signal?: AbortSignal): Promise<T> {
    const { options } = this.#member;
    for (let deadlineMs: number | undefined; ; ) {
      try {
        return await this.tryShard(shard, call);
      } catch (error) {
        // A call aborted with the reason `stopping` looks like a leader that is stopping. It must not be retried.
        if (isLeaderless(error)) signal?.throwIfAborted();
        deadlineMs ??= options.clock.elapsed() + LEADER_WAIT_MS;
        if (!isLeaderless(error) || this.#isClosed || options.clock.elapsed() >= deadlineMs) throw error;
        await this.nextTry();
      }
    }
  }

  /** Resolves when a shard that had no leader is worth asking again. */
  nextTry(): Promise<void> {
    return this.#member.membership.changed.next(RETRY_MS);
  }

  /** One try, with no waiting for a leader. */
  async tryShard<T>(shard: number, call: Call<T>): Promise<T> {
    const local = this.#member.shards.get(shard);
    const broker = local?.broker;
    try {
      return await call(broker ?? this.#remote(shard));
    } catch (error) {
      if (broker && hasCode(error, "store_damaged")) local.noteTrouble(error as BrokerError);
      if (this.#isClosed || !hasCode(error, "stopping", "unreachable")) throw error;
      throw noLeader(shard, messageOf(error).replace(/;[^;]*$/, ""));
    }
  }

  /** Why a shard takes no request, as far as this broker can tell without asking another. */
  refusalOf(shard: number): BrokerError | undefined {
    const { membership, shards } = this.#member;
    const { view, session, self } = membership;
    const state = view.shards.get(shard);
    const local = shards.get(shard);
    if (state?.leader === self)
      return local?.broker ? undefined : (local?.refusal ?? noLeader(shard, "it is starting"));
    if (this.leaderUrl(shard) !== undefined) return undefined;
    if (!session.isConnected) return noZooKeeper(session.address);
    if (!state?.epoch && view.brokers.size < view.config.replicas)
      return tooFewCopies(
        `Shard ${shard} needs ${view.config.replicas} brokers to begin, and ${view.brokers.size} run`,
      );
    return noLeader(
      shard,
      `it waits for one of the brokers [${state?.inSync ?? ""}], which have all its writes`,
    );
  }

  /** Disconnects from the leaders that have been replaced. If one of them hangs, its callers would go on waiting. */
  dropReplacedLeaders(): void {
    for (const [shard, leader] of this.#remoteLeaders) {
      if (leader.url === this.leaderUrl(shard)) continue;
      this.#remoteLeaders.delete(shard);
      this.#member.options.clock.after(LAST_ANSWERS_MS, () => leader.disconnect.abort(), true);
    }
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    const remoteLeaders = [...this.#remoteLeaders.values()];
    const cancel = this.#member.options.clock.after(LAST_ANSWERS_MS, () => {
      for (const { disconnect } of remoteLeaders) disconnect.abort();
    });
    await Promise.all(remoteLeaders.map(({ mq }) => mq.close()));
    cancel();
  }

  /** A RocketMQ group's retry and dead-letter topics can be on every shard, so ZooKeeper records no shard for them. */
  async #firstShardWith(topic: string): Promise<number | undefined> {
    const { shardIds } = this;
    const lists = await this.onAll((mq) => mq.topics({ prefix: topic, limit: 1 }));
    return shardIds.filter((_, at) => lists[at]?.[0]?.name === topic).sort((a, b) => a - b)[0];
  }

  /** Of the shards that answer. Refusals that come together share one listing. */
  #topicNames(): Promise<string[]> {
    this.#listing ??= Promise.all(
      this.shardIds.map((shard) => this.tryShard(shard, (mq) => mq.topics()).catch(() => [])),
    )
      .then((lists) => lists.flat().map(({ name }) => name))
      .finally(() => {
        this.#listing = undefined;
      });
    return this.#listing;
  }

  get #anyShard(): number {
    return this.shardIds.find((shard) => !this.refusalOf(shard)) ?? 0;
  }

  #checkOpen(): void {
    if (this.#isClosed) throw stopping();
  }

  #remote(shard: number): CapableBroker {
    this.#checkOpen();
    const refusal = this.refusalOf(shard);
    if (refusal) throw refusal;
    const leader = this.#remoteLeaders.get(shard) ?? this.#connectToLeader(shard);
    this.#remoteLeaders.set(shard, leader);
    return leader.mq;
  }

  #connectToLeader(shard: number): RemoteLeader {
    const url = this.leaderUrl(shard) as string;
    const disconnect = new AbortController();
    const { membership } = this.#member;
    const formatOf = (): number => {
      const { shards, brokers } = membership.view;
      return brokers.get(shards.get(shard)?.leader as number)?.format ?? FIRST_FORMAT;
    };
    const options = { token: membership.identity.secret, disconnect: disconnect.signal };
    const mq = peerBroker(url + shardPath(shard), options, formatOf);
    return { url, mq, disconnect };
  }
}

function isLeaderless(error: unknown): boolean {
  return hasCode(error, "no_leader");
}

function isMissing(error: unknown): boolean {
  return error instanceof BrokerError && error.status === 404;
}
