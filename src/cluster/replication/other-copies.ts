import { FRAME_TYPE, type Frame } from "../../client/frame.ts";
import { Transport } from "../../client/transport.ts";
import type { ArchiveSource } from "../../store/archive/copy.ts";
import type { LogSource } from "../../store/replication/copy-check.ts";
import type { History } from "../../store/replication/epoch-history.ts";
import { isOfFirstRelease } from "../decisions.ts";
import type { Membership } from "../membership.ts";
import { noLeader } from "../refusals.ts";
import type { ShardState } from "../zookeeper/nodes.ts";
import { archiveOf } from "./following.ts";
import type { CopyPosition, Positions } from "./fuller-copy.ts";
import { shardPath } from "./protocol.ts";

const SHORTEST_TIMEOUT_MS = 4000;
const POSITION_TIMEOUT_MS = 1000;

/** How one copy of a shard reaches the others. */
export class OtherCopies {
  readonly #shard: number;
  readonly #membership: Membership;
  readonly #timeoutMs: number;

  constructor(shard: number, membership: Membership, sessionTimeoutMs: number) {
    this.#shard = shard;
    this.#membership = membership;
    this.#timeoutMs = Math.max(sessionTimeoutMs, SHORTEST_TIMEOUT_MS);
  }

  /** The brokers that have a copy. After ZooKeeper is restored, some may be no replicas. */
  get running(): number[] {
    const { self, view } = this.#membership;
    const { replicas } = this.#state;
    return [...view.brokers]
      .filter(([id, { sound }]) => id !== self && (replicas.includes(id) || sound.includes(this.#shard)))
      .map(([id]) => id);
  }

  transportTo(broker: number | null, timeout: number = this.#timeoutMs): Transport {
    const { view, identity } = this.#membership;
    const url = view.brokers.get(broker as number)?.url;
    if (url === undefined) throw noLeader(this.#shard, "none is registered");
    return Transport.toPeer(url + shardPath(this.#shard), { token: identity.secret, timeout });
  }

  archives(signal: AbortSignal, except?: number | null): ArchiveSource[] {
    return this.running
      .filter((broker) => broker !== except)
      .map((broker) => archiveOf(this.transportTo(broker), signal));
  }

  logs(signal: AbortSignal): LogSource[] {
    return this.running.map((broker) => async (offset) => {
      const exchange = {
        method: "GET",
        path: `/log-copy?offset=${offset}`,
        accept: FRAME_TYPE,
        signal,
      } as const;
      const frame = await this.transportTo(broker).call<Frame<History>>(exchange);
      return { ...frame.head, bytes: frame.body(0) };
    });
  }

  /** Those that do not answer are left out. An operator has given up what the overruled ones have. */
  async positions(brokers: readonly number[], signal: AbortSignal): Promise<Positions> {
    const positions = new Map<number, CopyPosition | undefined>();
    const ask = async (broker: number): Promise<void> => {
      const isComparable =
        !isOfFirstRelease(this.#membership.view, broker) && !this.#state.overruled?.includes(broker);
      const transport = this.transportTo(broker, POSITION_TIMEOUT_MS);
      const { position }: { position?: CopyPosition } = isComparable
        ? await transport.call({ method: "GET", path: "/position", signal })
        : {};
      positions.set(broker, position);
    };
    await Promise.allSettled(brokers.map(ask));
    return positions;
  }

  get #state(): ShardState {
    return this.#membership.view.shards.get(this.#shard) as ShardState;
  }
}
