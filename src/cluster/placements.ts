import { isSystemTopic } from "../api/names.ts";
import { BrokerError, hasCode } from "../runtime/errors.ts";
import { STORABLE_TOPIC } from "../store/format/topics.ts";
import { noZooKeeper } from "./zookeeper/connection.ts";
import { NODES } from "./zookeeper/nodes.ts";
import type { Session } from "./zookeeper/session.ts";

/** Names that differ only by letter case share a node, and so a shard, which then refuses the second name. */
export function placementPath(topic: string): string {
  return NODES.topics.at(topic.toLowerCase());
}

/** Gives the shard for a new topic. It is told how many ZooKeeper has placed. */
type ChooseShard = (placedCount: number) => Promise<number>;

/** Which shard each topic lives on. That never changes, so what is found once is kept. */
export class Placements {
  readonly #session: Session;
  readonly #chooseShard: ChooseShard;
  readonly #known = new Map<string, number>();
  /** Callers for one topic wait on the same promise, so their sends go on in the order in which they were made. */
  readonly #placing = new Map<string, Promise<number | undefined>>();

  constructor(session: Session, chooseShard: ChooseShard) {
    this.#session = session;
    this.#chooseShard = chooseShard;
  }

  known(topic: string): number | undefined {
    return this.#known.get(topic);
  }

  remember(topic: string, shard: number): void {
    this.#known.set(topic, shard);
  }

  /** Undefined if no such topic was ever made. */
  async find(topic: string): Promise<number | undefined> {
    if (!canBeTopic(topic)) return undefined;
    // The ZooKeeper server that answers a read may lag. A transaction goes through ZooKeeper's leader, and makes
    // that server catch up, so a miss is confirmed by one.
    const exists = (): Promise<boolean> => this.#commit({ check: placementPath(topic) });
    const found = await this.#read(topic);
    if (found !== undefined) return found;
    await this.#refuseWhileRecovering();
    return (await exists()) ? this.#read(topic) : undefined;
  }

  /** A new topic goes to the shard with the least load. Undefined if no topic can have that name. */
  place(topic: string): Promise<number | undefined> {
    if (!canBeTopic(topic)) return Promise.resolve(undefined);
    const placing = this.#placing.get(topic) ?? this.#place(topic).finally(() => this.#placing.delete(topic));
    this.#placing.set(topic, placing);
    return placing;
  }

  async #place(topic: string): Promise<number | undefined> {
    const [found, all] = await Promise.all([this.#read(topic), this.#session.read(NODES.topics.path)]);
    if (found !== undefined) return found;
    await this.#refuseWhileRecovering();
    const shard = await this.#chooseShard(all?.children ?? 0);
    await this.#commit({ create: placementPath(topic), data: NODES.topics.encode({ shard }) });
    const placed = await this.#read(topic);
    // Going on with no shard recorded would make the topic on whichever shard was asked.
    if (placed === undefined) throw noZooKeeper(this.#session.address);
    return placed;
  }

  /** Until every shard has named its topics, one with no placement may still exist. */
  async #refuseWhileRecovering(): Promise<void> {
    const asked = NODES.unplaced.decode(await this.#session.watch(NODES.unplaced.path));
    if (!asked) return;
    throw new BrokerError("no_zookeeper", {
      problem: `ZooKeeper was restored from a backup, and the shards [${asked.shards}] have yet to name their topics`,
      remedy: "try again once they have leaders",
    });
  }

  async #read(topic: string): Promise<number | undefined> {
    const shard = NODES.topics.decode(await this.#session.read(placementPath(topic)))?.shard;
    if (shard !== undefined) this.remember(topic, shard);
    return shard;
  }

  /** Hides `outcome_unknown`: the placement may have been stored, but the caller's message certainly was not. */
  #commit(...operations: Parameters<Session["commit"]>): Promise<boolean> {
    return this.#session.commit(...operations).catch((cause: unknown) => {
      if (!hasCode(cause, "outcome_unknown")) throw cause;
      const problem = "The connection to ZooKeeper ended while a topic's shard was being looked up";
      throw new BrokerError("no_zookeeper", { problem, remedy: "try again", cause });
    });
  }
}

function canBeTopic(name: string): boolean {
  return typeof name === "string" && STORABLE_TOPIC.test(name) && !isSystemTopic(name);
}
