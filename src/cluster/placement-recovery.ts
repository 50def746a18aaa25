/**
 * A ZooKeeper that comes back from an old backup lacks the placements of newer topics. A placement is never removed,
 * so each broker remembers how many it has seen. When there are fewer, every shard is asked for its topics.
 */
import { join } from "node:path";
import { logger } from "../runtime/logging.ts";
import { pathsOf } from "../store/directory.ts";
import { readFile, replaceFile } from "../store/disk/files.ts";
import { realDisk } from "../store/disk/real-disk.ts";
import { ownerOf } from "../store/format/topics.ts";
import type { Membership } from "./membership.ts";
import { placementPath } from "./placements.ts";
import type { Shard } from "./shard.ts";
import { NODES } from "./zookeeper/nodes.ts";

const log = logger("cluster");

const CALLS_AT_ONCE = 256;

export class PlacementRecovery {
  readonly #membership: Membership;
  readonly #path: string;
  #seenCount: number | undefined;

  constructor(membership: Membership, directory: string) {
    this.#membership = membership;
    this.#path = join(pathsOf(directory).own, "placements");
  }

  /** Call it before the broker takes requests, and then every few seconds. */
  async check(): Promise<void> {
    const { session } = this.#membership;
    this.#seenCount ??= Number((await readFile(realDisk, this.#path))?.toString()) || 0;
    const count = (await session.read(NODES.topics.path))?.children ?? 0;
    if (count === this.#seenCount) return;
    if (count < this.#seenCount) await this.#askShards(this.#seenCount - count);
    this.#seenCount = count;
    // A full disk must not stop a broker, and its shards report that themselves.
    await replaceFile(realDisk, this.#path, `${count}\n`).catch(() => {});
  }

  /** Places the topics of each shard that has been asked for them, and that this broker leads. */
  async publish(shards: ReadonlyMap<number, Shard>): Promise<void> {
    const { session, view } = this.#membership;
    const asked = view.unplaced;
    const done: number[] = [];
    for (const shard of asked?.shards ?? []) {
      const topics = shards.get(shard)?.broker?.services.state.topics;
      if (!topics) continue;
      const names = Array.from(topics, ({ name }) => name).filter((name) => ownerOf(name) === undefined);
      for (let from = 0; from < names.length; from += CALLS_AT_ONCE)
        await Promise.all(names.slice(from, from + CALLS_AT_ONCE).map((name) => this.#place(name, shard)));
      done.push(shard);
    }
    if (!asked || done.length === 0) return;
    const [{ path }, { revision }] = [NODES.unplaced, asked];
    const left = asked.shards.filter((shard) => !done.includes(shard));
    const data = NODES.unplaced.encode({ shards: left });
    await session.commit(left.length > 0 ? { set: path, data, revision } : { remove: path, revision });
  }

  async #askShards(missing: number): Promise<void> {
    const { session, view } = this.#membership;
    const { path } = NODES.unplaced;
    const data = NODES.unplaced.encode({
      shards: Array.from({ length: view.config.shards }, (_, shard) => shard),
    });
    log.warn(
      "ZooKeeper has lost the shards of topics: {missing} in all. No new topic is made until every shard has named its own",
      { missing },
    );
    while (
      !(await session.commit((await session.read(path)) ? { set: path, data } : { create: path, data }))
    );
  }

  async #place(topic: string, shard: number): Promise<void> {
    const { session } = this.#membership;
    const path = placementPath(topic);
    if (await session.commit({ create: path, data: NODES.topics.encode({ shard }) }))
      return log.info("Recovered that the topic {topic} is on shard {shard}", { topic, shard });
    const placed = NODES.topics.decode(await session.read(path))?.shard;
    if (placed !== shard)
      log.error(
        "The topic {topic} is on the shards {shard} and {placed}, and only the second is served; to read the first, back that shard up",
        { topic, shard, placed },
      );
  }
}
