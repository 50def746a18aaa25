import type { BrokerError } from "../runtime/errors.ts";
import { logger } from "../runtime/logging.ts";
import { isPresent } from "./decisions.ts";
import type { Membership } from "./membership.ts";
import type { OwnCopy } from "./own-copy.ts";
import { belowMinimum, noLeader } from "./refusals.ts";
import { hasHeardEnough, makeWay } from "./replication/fuller-copy.ts";
import type { OtherCopies } from "./replication/other-copies.ts";
import type { Operation } from "./zookeeper/connection.ts";
import type { Read, ShardState } from "./zookeeper/nodes.ts";
import { changeInSync, moveOperation } from "./zookeeper/shard-changes.ts";

const log = logger("cluster", "shard");

const ASK_AGAIN_MS = 50;

type Change = Parameters<typeof changeInSync>[3];

/** This broker's seat in one shard's node: how it gives up its place in the in-sync set, or the lead. */
export class Seat {
  /** Set while this copy is to lead, and waits to hear from the others. */
  shortage: BrokerError | undefined;
  readonly #shard: number;
  readonly #membership: Membership;
  readonly #others: OtherCopies;
  readonly #closing: AbortSignal;
  /** The connection to ZooKeeper in which this copy last had every acknowledged write. A rolled-back disk comes with another. */
  #levelIn: number | undefined;

  constructor(shard: number, membership: Membership, others: OtherCopies, closing: AbortSignal) {
    this.#shard = shard;
    this.#membership = membership;
    this.#others = others;
    this.#closing = closing;
  }

  noteLevel(): void {
    this.#levelIn = this.#membership.session.connections;
  }

  /**
   * False if this is the only replica in sync. It writes the node even if this replica is not in the set. That
   * changes the revision, so a leader that is just adding the replica fails to.
   */
  async leaveInSync(reason: string): Promise<boolean> {
    const { self } = this.#membership;
    for (;;) {
      const state = this.#state;
      const inSync = state.inSync.filter((broker) => broker !== self);
      if (inSync.length === 0 && state.inSync.length > 0) return false;
      const resignation = state.leader === self &&
        inSync.length > 0 && { leader: null, epoch: state.epoch + 1 };
      if (!(await this.#change(state, { inSync, ...resignation }, `broker ${self} left, as ${reason}`)))
        continue;
      if (state.inSync.includes(self))
        log.warn("Shard {shard} left the in-sync set: {reason}", { shard: this.#shard, reason });
      return true;
    }
  }

  /** For a leader that has been given a successor, and has closed its store. */
  async handOver(): Promise<void> {
    const state = this.#state;
    const { self, view } = this.#membership;
    const { leader, successor, inSync, epoch } = state;
    if (leader !== self || successor === undefined) return;
    const isReady = inSync.includes(successor) && isPresent(view, this.#shard, successor);
    const change = isReady && { leader: successor, epoch: epoch + 1 };
    if ((await this.#change(state, { inSync, successor: undefined, ...change }, "")) && isReady)
      log.info("Handed shard {shard} to broker {successor}", { shard: this.#shard, successor });
  }

  /** Waits until this copy may lead, and gives true. If another is fuller, it makes way for that instead. See fuller-copy.ts. */
  async leadOrMakeWay(copy: OwnCopy, signal: AbortSignal): Promise<boolean> {
    const { self, session, changed } = this.#membership;
    const { position: own } = copy.position();
    if (!own || this.#state.inSync.length === 0 || this.#levelIn === session.connections) return true;
    try {
      for (; !signal.aborted; await changed.next(ASK_AGAIN_MS)) {
        const { running } = this.#others;
        const others = await this.#others.positions(running, signal);
        if (signal.aborted) break;
        const state = this.#state;
        const { minInSync } = this.#membership.view.config;
        const way = makeWay(state, self, own, others);
        if (way) {
          const { broker, ...copies } = way;
          const reason = `broker ${broker} has more of the log than broker ${self}`;
          const change = { ...copies, leader: null, epoch: state.epoch + 1 };
          const moves = copies.replicas.length > state.replicas.length ? [this.#moveBack()] : [];
          if (await this.#change(state, change, reason, ...moves))
            log.warn("Shard {shard} is not led from here: {reason}", { shard: this.#shard, reason });
          break;
        }
        if (hasHeardEnough(state, minInSync, others, running.length)) {
          this.noteLevel();
          return true;
        }
        this.shortage =
          running.length < minInSync - 1
            ? belowMinimum(this.#shard, running.length + 1, minInSync)
            : noLeader(this.#shard, `broker ${self} has yet to compare its copy with those of [${running}]`);
      }
      return false;
    } finally {
      this.shortage = undefined;
    }
  }

  /**
   * A fuller copy that is no replica becomes one only until the others have caught up. A move that is under way will
   * drop it too, and is written again so that the controller cannot take it for finished.
   */
  #moveBack(): Operation {
    const { view } = this.#membership;
    const move = view.reassignments.get(this.#shard) ?? { replicas: this.#state.replicas, reason: "heal" };
    return moveOperation(view, this.#shard, move);
  }

  get #state(): Read<ShardState> {
    return this.#membership.view.shards.get(this.#shard) as Read<ShardState>;
  }

  /** True only once the view shows the write, or this replica could take a role that it has just given up. */
  async #change(
    from: Read<ShardState>,
    change: Change,
    reason: string,
    ...others: Operation[]
  ): Promise<boolean> {
    const isDone = await changeInSync(this.#membership.session, this.#shard, from, change, reason, ...others);
    await this.#membership.refresh();
    this.#closing.throwIfAborted();
    return isDone && this.#state.revision > from.revision;
  }
}
