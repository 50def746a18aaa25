import type { ShardInfo } from "../../api/cluster-types.ts";
import type { Clock } from "../../runtime/clock.ts";
import { BrokerError, hasCode } from "../../runtime/errors.ts";
import { Scheduler } from "../../runtime/scheduler.ts";
import { Signal } from "../../runtime/signal.ts";
import { readListed } from "../../store/archive/copy.ts";
import { currentEpochName, type Epoch } from "../../store/log/epochs.ts";
import { readRawBytes } from "../../store/log/raw-reader.ts";
import type { ReplicatedStore } from "../../store/message-store.ts";
import type { StoreReplication } from "../../store/store.ts";
import { isPresent, readableFormat } from "../decisions.ts";
import { isConnectionLoss, type Membership } from "../membership.ts";
import { belowMinimum, cannotDrop, noLeader } from "../refusals.ts";
import type { Read, ShardState } from "../zookeeper/nodes.ts";
import { changeInSync } from "../zookeeper/shard-changes.ts";
import { InSync, TICKS_TO_LAG } from "./in-sync.ts";
import {
  type ArchiveRead,
  type Fetch,
  type Fetched,
  type Greeting,
  type Offer,
  SLOWEST_BYTES_PER_MS,
} from "./protocol.ts";

const SHORT_WAIT_MS = 20;
const LONGEST_WAIT_MS = 1000;
const ARCHIVE_PATIENCE_MS = 30_000;
const NO_BYTES = new Uint8Array(0);

export interface LeadershipOptions {
  readonly shard: number;
  readonly state: Read<ShardState>;
  readonly membership: Membership;
  readonly lagTimeoutMs: number;
  readonly clock: Clock;
  /** Called when this replica must be checked before it goes on leading. */
  readonly onTrouble: (trouble: BrokerError) => void;
}

interface Attached {
  readonly store: ReplicatedStore;
  readonly term: string;
  readonly followers: InSync;
}

/** One broker's time as a shard's leader: it feeds the followers, and tells its store how far they have got. */
export class Leadership implements StoreReplication {
  readonly shard: number;
  copiedTo = 0;
  refusal: BrokerError | undefined;
  /**
   * Why writes cannot be acknowledged. It becomes `refusal` only once the store is open: opening must wait, not
   * fail.
   */
  shortage: BrokerError | undefined;
  readonly #options: LeadershipOptions;
  readonly #scheduler: Scheduler;
  /** Raised when there is news for the followers, and when there is news of them. */
  readonly #toFollowers: Signal;
  readonly #fromFollowers: Signal;
  #state: Read<ShardState>;
  #attached: Attached | undefined;
  #isServing = false;
  #isLeaving = false;
  #hasEnded = false;
  #isProposing = false;
  #ticks = 0;

  constructor(options: LeadershipOptions) {
    this.shard = options.shard;
    this.#options = options;
    this.#state = options.state;
    this.#scheduler = new Scheduler(options.clock);
    this.#toFollowers = new Signal(options.clock);
    this.#fromFollowers = new Signal(options.clock);
    this.#scheduler.start();
    this.#scheduler.schedule("check-followers", () => this.#tick(), {
      periodMs: options.lagTimeoutMs / TICKS_TO_LAG,
    });
  }

  get lag(): NonNullable<ShardInfo["lag"]> {
    const attached = this.#attached;
    if (!attached) return [];
    const { log } = attached.store;
    return this.#state.replicas
      .filter((broker) => broker !== this.#options.membership.self)
      .map((broker) => ({
        broker,
        bytes: log.end - Math.max(log.start, attached.followers.of(broker).flushed),
      }));
  }

  get readableFormat(): number {
    return readableFormat(this.#options.membership.view);
  }

  attach(store: ReplicatedStore): void {
    const [, , start] = store.epochs.at(-1) as Epoch;
    this.#attached = {
      store,
      term: currentEpochName(store.epochs),
      followers: new InSync(this.#options.membership.self, start),
    };
    this.noteView();
    this.#toFollowers.raise();
  }

  noteCommitted(): void {
    this.#beginAlone();
    this.#toFollowers.raise();
  }

  /** With no new bytes, it waits until the followers have deleted what the archive no longer has. */
  async shareArchive(newBytes: number, signal: AbortSignal): Promise<void> {
    const { store, followers } = this.#attached as Attached;
    const { revision } = store.archiver.listing;
    const behind = (): number[] =>
      followers.behindOn(newBytes > 0 ? "archiveHeld" : "archiveTidied", revision);
    const timeoutMs = ARCHIVE_PATIENCE_MS + newBytes / SLOWEST_BYTES_PER_MS;
    this.#toFollowers.raise();
    await this.#fromFollowers.until(
      () => signal.aborted || this.#hasEnded || behind().length === 0,
      timeoutMs,
    );
    signal.throwIfAborted();
    if (this.#hasEnded) throw this.refusal;
    if (behind().length === 0) return;
    throw new BrokerError("too_few_copies", {
      problem: `Broker ${behind().join(" and ")} has not followed the archive of shard ${this.shard}, so its cleaning waits`,
      remedy: "see that broker's log, and check its disk",
    });
  }

  refuseLoss(damage: BrokerError): void {
    if (this.#state.inSync.length > 1) throw damage;
  }

  noteDamage(damage: BrokerError): void {
    if (this.#isServing && this.#state.inSync.length > 1) this.#options.onTrouble(damage);
  }

  readArchive({ name, offset, ...greeting }: ArchiveRead): Promise<Uint8Array> {
    const { disk, paths, archiver } = this.#checked(greeting).store;
    return readListed(disk, paths.archive, () => archiver.listing, name, offset).catch((error: unknown) => {
      if (hasCode(error, "store_damaged")) this.noteDamage(error as BrokerError);
      throw error;
    });
  }

  noteServing(): void {
    this.#isServing = true;
    this.#review();
  }

  noteView(): void {
    const { shards, config, brokers } = this.#options.membership.view;
    const state = shards.get(this.shard);
    const running = state?.inSync.filter((broker) => brokers.has(broker)).length ?? 0;
    // A leader that is shutting down stops at once if too few brokers are left to acknowledge a write.
    if (state?.epoch !== this.#state.epoch || (this.#isLeaving && running < config.minInSync)) {
      this.end();
      return;
    }
    this.#state = state;
    this.#attached?.followers.noteState(state, config.minInSync);
    this.#fromFollowers.raise();
    this.#review();
  }

  /** From here on nothing is acknowledged, and nothing is sent. */
  end(): void {
    this.#hasEnded = true;
    this.refusal = noLeader(this.shard, "this broker has stopped leading it");
    this.#attached?.store.noteReplication();
    this.#toFollowers.raise();
    this.#fromFollowers.raise();
    this.#scheduler.shutdown();
  }

  /** Takes a snapshot and waits for the followers to build on it, so that a successor has little to read. */
  async prepareSuccessors(timeoutMs: number): Promise<void> {
    const { store, followers } = this.#attached as Attached;
    let at = Number.POSITIVE_INFINITY;
    this.#isLeaving = true;
    this.noteView();
    if (this.#hasEnded) return;
    const noteSnapshot = (): void => {
      at = store.dispatched;
      this.#toFollowers.raise();
      this.#fromFollowers.raise();
    };
    store.checkpoint().then(noteSnapshot, noteSnapshot);
    const { self, view } = this.#options.membership;
    const isReady = (broker: number): boolean =>
      broker === self || !isPresent(view, this.shard, broker) || followers.of(broker).dispatched >= at;
    await this.#fromFollowers.until(() => this.refusal || this.#state.inSync.every(isReady), timeoutMs);
  }

  async offer(greeting: Greeting): Promise<Offer> {
    await this.#toFollowers.until(() => this.#attached || this.#hasEnded, this.#waitMs);
    const { store, term } = this.#checked(greeting);
    const { log, files, lineage } = store;
    return { ...lineage, term, segmentBytes: files.fileSize, start: log.start, end: log.end };
  }

  async fetch(request: Fetch): Promise<Fetched> {
    const { store, term } = this.#checked(request);
    const { log, files, format } = store;
    const { offset } = request;
    const isReplica = this.#state.replicas.includes(request.broker);
    if (!isReplica || request.term !== term || offset < log.start || offset > files.committedOffset)
      throw startAgain(this.shard);
    if (request.damaged) this.#options.onTrouble(damagedAt(this.shard, request));
    this.#noteFetch(request);
    // A follower shows by its next fetch that it is ready to join or to take over, so keep such a one waiting only
    // briefly.
    const hasArchive = !format.hasArchive || request.archiveTidied === store.archiver.listing.revision;
    const isSettled = this.#state.inSync.includes(request.broker) && !this.#isLeaving && hasArchive;
    const waitMs = isSettled ? this.#waitMs : SHORT_WAIT_MS;
    if (files.committedOffset === offset) await this.#toFollowers.next(waitMs);
    const bytes = await this.#read(store, offset, request.mostBytes);
    // A leader that has been replaced may have cut its log, and filled it with another's.
    this.#checked(request);
    const { listing } = store.archiver;
    return {
      ...(format.hasArchive && request.archiveSeen !== listing.revision && { archive: listing }),
      bytes,
      highWater: log.highWater,
      dispatched: store.dispatched,
      start: log.start,
      format: format.version,
    };
  }

  /** Short enough that a follower with nothing to copy is never thought to lag. */
  get #waitMs(): number {
    return Math.min(LONGEST_WAIT_MS, this.#options.lagTimeoutMs / 4);
  }

  #checked({ broker, epoch }: Greeting): Attached {
    if (this.#hasEnded || !this.#attached) throw noLeader(this.shard, "its store is not open on this broker");
    if (epoch === this.#state.epoch) return this.#attached;
    throw new BrokerError("epoch_changed", {
      problem: `Shard ${this.shard} is in epoch ${this.#state.epoch}, and broker ${broker} asked in epoch ${epoch}`,
      remedy: "read its state from ZooKeeper again",
    });
  }

  async #read({ log, files, disk }: ReplicatedStore, offset: number, mostBytes: number): Promise<Uint8Array> {
    const limit = Math.min(files.committedOffset, offset + mostBytes);
    if (limit === offset || this.#hasEnded) return NO_BYTES;
    try {
      return await readRawBytes(disk, files, offset, limit);
    } catch (error) {
      throw hasCode(error, "ENOENT") && offset < log.start ? startAgain(this.shard) : error;
    }
  }

  #noteFetch({ broker, offset, dispatched, revision, archiveHeld, archiveTidied }: Fetch): void {
    const { store, followers } = this.#attached as Attached;
    followers.noteArchive(broker, archiveHeld, archiveTidied);
    const hasCaughtUp = followers.noteFetch(broker, offset, dispatched, store.files.committedOffset);
    // A follower that finds itself damaged changes the node's revision. So a fetch from before that cannot bring it
    // in sync.
    if (
      hasCaughtUp &&
      (!store.format.hasArchive || archiveHeld === store.archiver.listing.revision) &&
      revision === this.#state.revision &&
      isPresent(this.#options.membership.view, this.shard, broker)
    ) {
      const grown = followers.admit(broker, store.log.highWater);
      if (grown) this.#propose(grown, `broker ${broker} has caught up`);
    }
    this.#review();
    this.#fromFollowers.raise();
  }

  #tick(): void {
    if (!this.#attached) return;
    const { store, followers } = this.#attached;
    const { onTrouble, lagTimeoutMs } = this.#options;
    this.#ticks++;
    followers.tick();
    const { shrunk } = followers;
    if (store.failure && this.#state.inSync.length > 1) onTrouble(store.failure);
    else if (shrunk) this.#propose(shrunk, `a follower did not catch up within ${lagTimeoutMs} ms`);
    else if (store.files.flushedOffset > 0) this.#beginAlone();
    this.#review();
  }

  /**
   * With `minInSync` 1, the leader starts the in-sync set alone, once its store exists. Otherwise the first
   * follower to catch up does.
   */
  #beginAlone(): void {
    const { self, view } = this.#options.membership;
    if (this.#state.inSync.length === 0 && view.config.minInSync === 1)
      this.#propose([self], "its leader has made its store");
  }

  /** The outcome counts only once it comes back in a view. */
  #propose(inSync: number[], reason: string): void {
    if (this.#isProposing) return;
    this.#isProposing = true;
    changeInSync(this.#options.membership.session, this.shard, this.#state, { inSync }, reason)
      .catch((error: unknown) => isConnectionLoss(error) || this.#options.membership.wake())
      .finally(() => {
        this.#isProposing = false;
      });
  }

  #review(): void {
    if (this.#hasEnded || !this.#attached) return;
    const { store, followers } = this.#attached;
    // The high-water mark must not go back when a follower joins that is behind it.
    this.copiedTo = Math.max(store.log.highWater, followers.copiedTo);
    // Keep refusing until the writes in doubt are visible. A retry that could not find its first try would store it
    // twice.
    const hasWritesInDoubt = this.refusal !== undefined && store.log.highWater < store.log.end;
    this.shortage = this.#shortageOf(followers) ?? (hasWritesInDoubt ? this.shortage : undefined);
    this.refusal = this.#isServing ? this.shortage : undefined;
    store.noteReplication();
  }

  #shortageOf(followers: InSync): BrokerError | undefined {
    const { session, view } = this.#options.membership;
    const { stalled, shrunk } = followers;
    const isTooSmall = followers.isTooSmall && (this.#isServing || this.#ticks > TICKS_TO_LAG);
    if (!isTooSmall && stalled.length === 0) return undefined;
    if (!session.isConnected && !isTooSmall) return cannotDrop(this.shard, stalled);
    const working = this.#state.inSync.filter((broker) => !stalled.includes(broker)).length;
    if (shrunk && working >= view.config.minInSync) return this.shortage;
    return belowMinimum(this.shard, working, view.config.minInSync);
  }
}

function startAgain(shard: number): BrokerError {
  return new BrokerError("epoch_changed", {
    problem: `The log of shard ${shard} has been opened again or trimmed since this follower compared its own`,
    remedy: "compare them again",
  });
}

function damagedAt(shard: number, { broker, offset }: Fetch): BrokerError {
  return new BrokerError("store_damaged", {
    problem: `Broker ${broker} found a damaged record of shard ${shard} after log offset ${offset}`,
  });
}
