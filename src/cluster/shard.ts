import type { Broker, BrokerOpener } from "../broker/broker.ts";
import { type Counters, sumCounters } from "../broker/counters.ts";
import type { BrokerSettings } from "../broker/settings.ts";
import { Transport } from "../client/transport.ts";
import { type Clock, sleep } from "../runtime/clock.ts";
import { type BrokerError, hasCode, messageOf } from "../runtime/errors.ts";
import { logger } from "../runtime/logging.ts";
import { type ArchiveSource, filesIn, readListed } from "../store/archive/copy.ts";
import { pathsOf } from "../store/directory.ts";
import { realDisk } from "../store/disk/real-disk.ts";
import { Replica } from "../store/replication/replica.ts";
import { Acknowledged } from "./acknowledged.ts";
import type { Membership } from "./membership.ts";
import { noLeader } from "./refusals.ts";
import { archiveOf, follow, offerOf } from "./replication/following.ts";
import { Leadership } from "./replication/leadership.ts";
import { type Offer, shardPath } from "./replication/protocol.ts";
import { settingsFor } from "./shared-settings.ts";
import type { Read, ShardState } from "./zookeeper/nodes.ts";
import { changeInSync } from "./zookeeper/shard-changes.ts";

const log = logger("cluster", "shard");

const FIRST_PAUSE_MS = 20;
const LONGEST_PAUSE_MS = 1000;
const HANDOVER_STEP_MS = 2000;
/** Checks are rare, because each reads the whole log, and the trouble may lie outside this replica. */
const BETWEEN_CHECKS_MS = 60_000;
const ROUTINE_CODES = [
  "no_leader",
  "epoch_changed",
  "unreachable",
  "no_zookeeper",
  "outcome_unknown",
  "stopping",
];

export interface ShardOptions {
  readonly id: number;
  readonly directory: string;
  readonly membership: Membership;
  readonly settings: BrokerSettings & { readonly sessionTimeout: number };
  readonly clock: Clock;
  readonly openBroker: BrokerOpener;
}

/** This broker's replica of one shard. It leads, follows or waits, and ends one role before it takes the next. */
export class Shard {
  readonly id: number;
  /** Set while this broker leads the shard and takes its requests. */
  broker: Broker | undefined;
  leadership: Leadership | undefined;
  readonly #options: ShardOptions;
  readonly #acknowledged: Acknowledged;
  readonly #closing = new AbortController();
  readonly #life: Promise<void>;
  #role: { readonly name: string; readonly end: AbortController; played?: Promise<void> } | undefined;
  #replica: Replica | undefined;
  #wantsCheck = true;
  #suspectedAtMs = Number.NEGATIVE_INFINITY;
  /** Why the store failed while this broker led. Another copy should then have a try. */
  #failure: string | undefined;
  #mayLead = true;
  #failures = 0;
  #earlierCounters = sumCounters([]);

  constructor(options: ShardOptions) {
    this.id = options.id;
    this.#options = options;
    this.#acknowledged = new Acknowledged(options.id, options.directory);
    this.#life = this.#live();
  }

  /** Over all the times that this process has led the shard, since Prometheus takes a fall for a restart. */
  get counters(): Counters {
    return sumCounters([this.#earlierCounters, this.broker?.counters ?? {}]);
  }

  /** Why `broker` is not set. */
  get refusal(): BrokerError {
    return this.leadership?.shortage ?? noLeader(this.id, "its store is not open for requests");
  }

  noteView(): void {
    this.leadership?.noteView();
    if (this.#role?.name !== this.#roleName) this.#role?.end.abort();
  }

  /**
   * A leader that meets damage steps down and checks its replica. Another can then lead, and send it sound
   * records.
   */
  noteTrouble(trouble: BrokerError): void {
    const nowMs = this.#options.clock.elapsed();
    if (nowMs - this.#suspectedAtMs < BETWEEN_CHECKS_MS) return;
    this.#suspectedAtMs = nowMs;
    log.error("Shard {shard} stops to check its copy: {reason}", { shard: this.id, reason: trouble.message });
    if (trouble.code === "store_damaged") this.#wantsCheck = true;
    else this.#failure = trouble.message;
    this.#role?.end.abort();
  }

  /** For a replica that is damaged. Whatever its role, this one gives the bytes that it has, unchecked. */
  async readArchive(name: string, position: number): Promise<Uint8Array> {
    const { archive } = pathsOf(this.#options.directory);
    const files = await filesIn(realDisk, archive);
    return readListed(realDisk, archive, () => ({ files, scrubbedTo: 0 }), name, position);
  }

  /** Errors are ignored: the saved offset may trail, and the log's own writes report a full or broken disk. */
  saveAcknowledged(): Promise<void> {
    this.#acknowledged.note(this.broker?.store.log.highWater ?? 0);
    return this.#acknowledged.save().catch(() => {});
  }

  /** Answers the writes under way, and leads no more. */
  async resign(): Promise<void> {
    if (this.broker) await this.leadership?.prepareSuccessors(HANDOVER_STEP_MS);
    const leading = this.leadership && this.#role?.played;
    this.#mayLead = false;
    this.noteView();
    await leading;
  }

  async close(): Promise<void> {
    this.#closing.abort();
    this.#role?.end.abort();
    await this.#life;
  }

  get #state(): Read<ShardState> {
    return this.#options.membership.view.shards.get(this.id) as Read<ShardState>;
  }

  /** A role lasts for as long as this stays the same. */
  get #roleName(): string {
    const { self, view } = this.#options.membership;
    const { replicas, leader, epoch } = this.#state;
    if (!replicas.includes(self)) return "none";
    if (leader === self && this.#mayLead) return `lead ${epoch} ${JSON.stringify(view.config.settings)}`;
    const url = leader === null || leader === self ? undefined : view.brokers.get(leader)?.url;
    return url === undefined ? `wait ${epoch}` : `follow ${epoch} ${url}`;
  }

  async #live(): Promise<void> {
    const { clock } = this.#options;
    let lastReason: string | undefined;
    while (!this.#closing.signal.aborted) {
      const end = new AbortController();
      const name = this.#roleName;
      const beganAtMs = clock.elapsed();
      const played = this.#play(name, end.signal).catch(async (error: unknown) => {
        if (end.signal.aborted) return;
        const reason = messageOf(error);
        const level = hasCode(error, ...ROUTINE_CODES) ? "debug" : "error";
        if (reason !== lastReason)
          log[level]("Shard {shard} tries again: {reason}", { shard: this.id, reason, error });
        lastReason = reason;
        if (clock.elapsed() - beganAtMs > LONGEST_PAUSE_MS) this.#failures = 0;
        await sleep(clock, Math.min(LONGEST_PAUSE_MS, FIRST_PAUSE_MS * 1.5 ** this.#failures++), end.signal);
      });
      this.#role = { name, end, played };
      await played;
      if (end.signal.aborted) this.#failures = 0;
      end.abort();
    }
    await this.saveAcknowledged();
    await this.#closeReplica().catch((error: unknown) =>
      log.warn("Could not close shard {shard}: {reason}", { shard: this.id, reason: messageOf(error) }),
    );
  }

  async #play(role: string, signal: AbortSignal): Promise<void> {
    const { membership } = this.#options;
    const state = this.#state;
    const replica = await this.#openReplica(role !== "none");
    await this.#acknowledged.load();
    if (signal.aborted) return;
    if (role === "none") return this.#dropReplica(replica, signal);
    if (replica.archiveFault) await replica.mendArchive(this.#otherArchives(signal));
    if (signal.aborted) return;
    const trouble = replica.loss ?? this.#failure ?? replica.archiveFault;
    this.#failure = undefined;
    membership.announceReplica(this.id, replica.loss === undefined);
    if (trouble !== undefined && !(await this.#leaveInSync(trouble)) && replica.loss) {
      log.error(
        "Shard {shard} has no other copy in sync, and {reason}; see `keelmq repair` and `keelmq cluster force`",
        { shard: this.id, reason: trouble },
      );
    } else if (signal.aborted) return;
    else if (role.startsWith("follow")) return this.#follow(replica, state, signal);
    else if (
      role.startsWith("lead") &&
      (!replica.loss || this.#state.inSync.length + this.#acknowledged.offset === 0)
    )
      return this.#lead(replica, signal);
    await aborted(signal);
  }

  async #openReplica(mayCheck: boolean): Promise<Replica> {
    const { directory, membership, clock } = this.#options;
    const thorough = this.#wantsCheck && mayCheck;
    if (thorough) {
      membership.announceReplica(this.id, false);
      await this.#closeReplica();
    }
    this.#replica ??= await Replica.open(directory, {
      disk: realDisk,
      clock,
      thorough,
      signal: this.#closing.signal,
    });
    if (thorough) this.#wantsCheck = false;
    return this.#replica;
  }

  async #closeReplica(): Promise<void> {
    await using _ = this.#replica;
    this.#replica = undefined;
  }

  /**
   * False if this is the only replica in sync. It writes the node even if this replica is not in the set. That
   * changes the revision, so a leader that is just adding the replica fails to.
   */
  async #leaveInSync(reason: string): Promise<boolean> {
    const { membership } = this.#options;
    const { self, session } = membership;
    for (;;) {
      const state = this.#state;
      const inSync = state.inSync.filter((broker) => broker !== self);
      if (inSync.length === 0 && state.inSync.length > 0) return false;
      const resignation = state.leader === self &&
        inSync.length > 0 && { leader: null, epoch: state.epoch + 1 };
      const isDone = await changeInSync(
        session,
        this.id,
        state,
        { inSync, ...resignation },
        `broker ${self} left, as ${reason}`,
      );
      await membership.refresh();
      this.#closing.signal.throwIfAborted();
      if (!isDone) continue;
      if (state.inSync.includes(self))
        log.warn("Shard {shard} left the in-sync set: {reason}", { shard: this.id, reason });
      // Wait until the view shows the write, or this replica could take a role that it has just given up.
      if (this.#state.revision > state.revision) return true;
    }
  }

  async #dropReplica(replica: Replica, signal: AbortSignal): Promise<void> {
    const { membership } = this.#options;
    // Keep the replica until the leader has shown that it has every acknowledged write. An operator may need it.
    membership.announceReplica(this.id, replica.loss === undefined);
    if (replica.end > 0) {
      const state = this.#state;
      const greeting = { broker: membership.self, epoch: state.epoch };
      this.#checkLeader(replica, state, await offerOf(this.#transportTo(state.leader), greeting, signal));
    }
    membership.announceReplica(this.id, false);
    if (replica.end > 0 && (await this.#leaveInSync("the shard has moved")) && !signal.aborted) {
      await this.#acknowledged.lowerTo(0);
      await replica.erase();
      log.info("Deleted this broker's copy of shard {shard}, which has moved", { shard: this.id });
    }
    await this.#closeReplica();
    await aborted(signal);
  }

  #otherArchives(signal: AbortSignal, except?: number | null): ArchiveSource[] {
    const { self, view } = this.#options.membership;
    return this.#state.replicas
      .filter((broker) => broker !== self && broker !== except && view.brokers.has(broker))
      .map((broker) => archiveOf(this.#transportTo(broker), signal));
  }

  /** For a damaged replica that leads because no other was in sync. It tries once for each that joins. */
  async #mendWhileLeading(replica: Replica, signal: AbortSignal): Promise<void> {
    const { changed } = this.#options.membership;
    for (let tried = 1; replica.archiveFault && !signal.aborted; await changed.next(LONGEST_PAUSE_MS)) {
      if (this.#state.inSync.length <= tried) continue;
      tried = this.#state.inSync.length;
      await replica.mendArchive(this.#otherArchives(signal));
    }
  }

  #transportTo(broker: number | null): Transport {
    const { membership, settings } = this.#options;
    const url = membership.view.brokers.get(broker as number)?.url;
    if (url === undefined) throw noLeader(this.id, "none is registered");
    return Transport.toPeer(url + shardPath(this.id), {
      token: membership.identity.secret,
      timeout: Math.max(settings.sessionTimeout, 4000),
    });
  }

  #checkLeader(replica: Replica, { leader }: ShardState, offer: Offer): void {
    if (!this.#state.overruled?.includes(this.#options.membership.self))
      this.#acknowledged.check(replica, leader as number, offer);
  }

  async #follow(replica: Replica, state: ShardState, signal: AbortSignal): Promise<never> {
    const { membership } = this.#options;
    return follow({
      replica,
      leader: this.#transportTo(state.leader),
      signal,
      greeting: { broker: membership.self, epoch: state.epoch },
      revision: () => this.#state.revision,
      otherArchives: () => this.#otherArchives(signal, state.leader),
      leaveInSync: async (reason) => {
        if (!(await this.#leaveInSync(reason))) throw noLeader(this.id, "this is its only copy in sync");
      },
      beforeTruncate: (offer) => {
        this.#checkLeader(replica, state, offer);
        return this.#acknowledged.lowerTo(replica.sharedWith(offer) ?? 0);
      },
      onTruncated: () => membership.announceReplica(this.id, true),
      onAcknowledged: (offset) => this.#acknowledged.note(offset),
    });
  }

  async #lead(replica: Replica, signal: AbortSignal): Promise<void> {
    const { id: shard, directory, membership, settings, clock } = this.#options;
    // Nothing was ever acknowledged, or this copy would not be leading.
    if (replica.loss) await replica.erase();
    await this.#acknowledged.lowerTo(replica.end);
    await this.#closeReplica();
    if (signal.aborted) return;
    const state = this.#state;
    const onTrouble = (trouble: BrokerError): void => this.noteTrouble(trouble);
    const leadership = new Leadership({
      shard,
      state,
      membership,
      clock,
      onTrouble,
      lagTimeoutMs: settings.sessionTimeout,
    });
    using ending = new DisposableStack();
    ending.defer(() => {
      leadership.end();
      this.leadership = undefined;
    });
    this.leadership = leadership;
    membership.announceReplica(shard, true);
    // A store that is open gets time to answer its writers. One that is waiting for followers gets none.
    signal.addEventListener("abort", () => {
      if (!ending.disposed)
        ending.defer(clock.after(this.broker ? HANDOVER_STEP_MS : 0, () => leadership.end()));
    });
    try {
      await using broker = await this.#options.openBroker(
        directory,
        settingsFor(settings, membership.view.config),
        {
          copies: leadership,
          clock,
        },
      );
      leadership.noteServing();
      log.info("Leading shard {shard} in epoch {epoch}", { shard, epoch: state.epoch });
      this.broker = broker;
      membership.changed.raise();
      await this.#mendWhileLeading(replica, signal);
      await aborted(signal);
      this.#acknowledged.note(broker.store.log.highWater);
      this.#earlierCounters = this.counters;
      this.broker = undefined;
    } catch (error) {
      if (signal.aborted) return;
      this.#failure = `its store did not open (${messageOf(error)})`;
      this.#wantsCheck = hasCode(error, "store_damaged");
      throw error;
    }
  }
}

function aborted(signal: AbortSignal): Promise<unknown> {
  return new Promise((resolve) =>
    signal.aborted ? resolve(undefined) : signal.addEventListener("abort", resolve),
  );
}
