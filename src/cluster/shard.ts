import type { Broker, BrokerOpener } from "../broker/broker.ts";
import { type Counters, sumCounters } from "../broker/counters.ts";
import type { BrokerSettings } from "../broker/settings.ts";
import { type Clock, sleep } from "../runtime/clock.ts";
import { BrokerError, hasCode, messageOf } from "../runtime/errors.ts";
import { logger } from "../runtime/logging.ts";
import type { Throttle } from "../runtime/throttle.ts";
import type { Replica } from "../store/replication/replica.ts";
import type { Membership } from "./membership.ts";
import { hasRecords, OwnCopy } from "./own-copy.ts";
import { noLeader } from "./refusals.ts";
import { BackgroundCheck } from "./replication/background-check.ts";
import { follow, offerOf } from "./replication/following.ts";
import { Leadership } from "./replication/leadership.ts";
import { OtherCopies } from "./replication/other-copies.ts";
import type { Offer } from "./replication/protocol.ts";
import { Seat } from "./seat.ts";
import { settingsFor, storeSettingsIn } from "./shared-settings.ts";
import type { Read, ShardState } from "./zookeeper/nodes.ts";

const log = logger("cluster", "shard");

const FIRST_PAUSE_MS = 20;
const LONGEST_PAUSE_MS = 1000;
const HANDOVER_STEP_MS = 2000;
/** A copy stops for a check only this often, because each reads the whole log, and the trouble may lie outside this replica. */
const BETWEEN_CHECKS_MS = 60_000;
/** A fail-over explains a routine failure for only this many session timeouts. After that, an operator must hear of it. */
const ROUTINE_TIMEOUTS = 3;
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
  readonly checkThrottle: Throttle;
}

/** This broker's replica of one shard. It leads, follows or waits, and ends one role before it takes the next. */
export class Shard {
  readonly id: number;
  readonly copy: OwnCopy;
  leadership: Leadership | undefined;
  readonly #options: ShardOptions;
  readonly #others: OtherCopies;
  readonly #seat: Seat;
  readonly #check: BackgroundCheck;
  readonly #closing = new AbortController();
  readonly #life: Promise<void>;
  #role: { readonly name: string; readonly end: AbortController; played?: Promise<void> } | undefined;
  #wantsCheck = false;
  #suspectedAtMs = Number.NEGATIVE_INFINITY;
  /** Why the store failed while this broker led. Another copy should then have a try. */
  #failure: string | undefined;
  #mayLead = true;
  #failures = 0;
  #failingSinceMs: number | undefined;
  #earlierCounters = sumCounters([]);

  constructor(options: ShardOptions) {
    const { id, directory, membership, settings, clock, checkThrottle: throttle } = options;
    this.id = id;
    this.copy = new OwnCopy(id, directory, clock);
    this.#options = options;
    this.#others = new OtherCopies(id, membership, settings.sessionTimeout);
    this.#seat = new Seat(id, membership, this.#others, this.#closing.signal);
    const onDamage = (damage: BrokerError): void => {
      // The only copy in sync serves what it still has.
      if (this.#state.inSync.some((broker) => broker !== membership.self)) this.noteTrouble(damage);
    };
    this.#check = new BackgroundCheck({
      shard: id,
      paths: this.copy.paths,
      others: this.#others,
      throttle,
      clock,
      onDamage,
    });
    this.#life = this.#live();
  }

  /** Set while this broker leads the shard and takes its requests. */
  get broker(): Broker | undefined {
    return this.copy.broker;
  }

  /** Over all the times that this process has led the shard, since Prometheus takes a fall for a restart. */
  get counters(): Counters {
    return sumCounters([this.#earlierCounters, this.broker?.counters ?? {}]);
  }

  get isLeader(): boolean {
    return this.#state.leader === this.#options.membership.self;
  }

  /** Why `broker` is not set. */
  get refusal(): BrokerError {
    return (
      this.leadership?.shortage ??
      this.#seat.shortage ??
      noLeader(this.id, "its store is not open for requests")
    );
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
    const { replicas, leader, epoch, successor } = this.#state;
    if (!replicas.includes(self)) return "none";
    if (leader === self && successor !== undefined) return `hand over ${epoch}`;
    if (leader === self && this.#mayLead)
      return `lead ${epoch} ${JSON.stringify(storeSettingsIn(view.config))}`;
    const url = leader === null || leader === self ? undefined : view.brokers.get(leader)?.url;
    return url === undefined ? `wait ${epoch}` : `follow ${epoch} ${url}`;
  }

  async #live(): Promise<void> {
    const { clock } = this.#options;
    let lastLine: string | undefined;
    while (!this.#closing.signal.aborted) {
      const end = new AbortController();
      const name = this.#roleName;
      const beganAtMs = clock.elapsed();
      const played = this.#play(name, end.signal).catch(async (error: unknown) => {
        if (end.signal.aborted) return;
        const [level, reason] = [this.#levelOf(error), messageOf(error)];
        if (level + reason !== lastLine)
          log[level]("Shard {shard} tries again: {reason}", { shard: this.id, reason, error });
        lastLine = level + reason;
        if (clock.elapsed() - beganAtMs > LONGEST_PAUSE_MS) this.#failures = 0;
        await sleep(clock, Math.min(LONGEST_PAUSE_MS, FIRST_PAUSE_MS * 1.5 ** this.#failures++), end.signal);
      });
      this.#role = { name, end, played };
      await played;
      if (end.signal.aborted) [this.#failures, this.#failingSinceMs] = [0, undefined];
      end.abort();
    }
    await this.copy.saveAcknowledged();
    await this.copy
      .closeReplica()
      .catch((error: unknown) =>
        log.warn("Could not close shard {shard}: {reason}", { shard: this.id, reason: messageOf(error) }),
      );
  }

  #levelOf(failure: unknown): "debug" | "warn" | "error" {
    if (!hasCode(failure, ...ROUTINE_CODES)) return "error";
    const { clock, settings } = this.#options;
    this.#failingSinceMs ??= clock.elapsed();
    return clock.elapsed() - this.#failingSinceMs > ROUTINE_TIMEOUTS * settings.sessionTimeout
      ? "warn"
      : "debug";
  }

  async #play(role: string, signal: AbortSignal): Promise<void> {
    const { membership } = this.#options;
    const state = this.#state;
    if (role.startsWith("hand over")) return this.#seat.handOver();
    if (this.#wantsCheck && role !== "none") await this.#checkWhole();
    const replica = await this.copy.openReplica(this.#closing.signal);
    if (signal.aborted) return;
    if (role === "none") return this.#dropReplica(replica, signal);
    // The next role opens it again, with nothing lost.
    if (replica.cutOff && (await this.#check.mendNow("log", replica.cutOff, signal)))
      return this.copy.closeReplica();
    const trouble = replica.loss ?? this.#failure ?? replica.archiveFault;
    this.#failure = undefined;
    membership.announceReplica(this.id, replica.loss === undefined);
    if (trouble !== undefined && !(await this.#seat.leaveInSync(trouble)) && replica.loss) {
      throw new BrokerError("store_damaged", {
        problem: `It has no other copy in sync, and ${trouble}`,
        remedy:
          "start the other copies, which may mend it, or see `keelmq repair` and `keelmq cluster force`",
      });
    }
    if (signal.aborted) return;
    if (role.startsWith("follow")) return this.#follow(replica, state, signal);
    if (
      role.startsWith("lead") &&
      (!replica.loss || this.#state.inSync.length + this.copy.acknowledged.offset === 0)
    )
      return (await this.#seat.leadOrMakeWay(this.copy, signal)) ? this.#lead(replica, signal) : undefined;
    await aborted(signal);
  }

  /** What cannot be mended in place is a loss: the replica then ends before it, and takes the rest from its leader. */
  async #checkWhole(): Promise<void> {
    const { copy } = this;
    const { signal } = this.#closing;
    this.#options.membership.announceReplica(this.id, false);
    await copy.closeReplica();
    const { segments } = await copy.openReplica(signal);
    if (!(await this.#check.mendNow("copy", segments, signal))) {
      await copy.closeReplica();
      await copy.openReplica(signal, true);
    }
    this.#wantsCheck = false;
  }

  async #dropReplica(replica: Replica, signal: AbortSignal): Promise<void> {
    const { membership } = this.#options;
    // Keep the replica until the leader has shown that it has every acknowledged write. An operator may need it.
    membership.announceReplica(this.id, replica.loss === undefined);
    const isThere = replica.end > 0 || (await hasRecords(this.copy.paths));
    if (isThere) {
      const state = this.#state;
      const greeting = { broker: membership.self, epoch: state.epoch };
      this.#checkLeader(
        replica,
        state,
        await offerOf(this.#others.transportTo(state.leader), greeting, signal),
      );
    }
    membership.announceReplica(this.id, false);
    if (isThere && (await this.#seat.leaveInSync("the shard has moved")) && !signal.aborted) {
      await this.copy.acknowledged.lowerTo(0);
      await replica.erase();
      log.info("Deleted this broker's copy of shard {shard}, which has moved", { shard: this.id });
    }
    await this.copy.closeReplica();
    await aborted(signal);
  }

  #checkLeader(replica: Replica, { leader }: ShardState, offer: Offer): void {
    const { membership } = this.#options;
    const refusal = this.#state.overruled?.includes(membership.self)
      ? undefined
      : this.copy.acknowledged.refusalOf(replica, leader as number, offer);
    membership.announceFuller(this.id, refusal && !replica.loss ? replica : undefined);
    if (refusal) throw refusal;
  }

  async #follow(replica: Replica, state: ShardState, signal: AbortSignal): Promise<never> {
    const { membership } = this.#options;
    await using checking = new AsyncDisposableStack();
    return await follow({
      replica,
      leader: this.#others.transportTo(state.leader),
      signal,
      greeting: { broker: membership.self, epoch: state.epoch },
      revision: () => this.#state.revision,
      otherArchives: () => this.#others.archives(signal, state.leader),
      leaveInSync: async (reason) => {
        if (!(await this.#seat.leaveInSync(reason))) throw noLeader(this.id, "this is its only copy in sync");
      },
      beforeTruncate: (offer) => {
        this.#checkLeader(replica, state, offer);
        return this.copy.acknowledged.lowerTo(replica.sharedWith(offer) ?? 0);
      },
      onTruncated: () => {
        membership.announceReplica(this.id, true);
        checking.use(this.#check.start(() => replica.segments));
      },
      onAcknowledged: (offset, isLevel) => {
        this.#failingSinceMs = undefined;
        this.copy.acknowledged.note(offset);
        if (isLevel) this.#seat.noteLevel();
      },
      isInSync: () => this.#state.inSync.includes(membership.self),
    });
  }

  async #lead(replica: Replica, signal: AbortSignal): Promise<void> {
    const { id: shard, directory, membership, settings, clock } = this.#options;
    // Nothing was ever acknowledged, or this copy would not be leading.
    if (replica.loss) await replica.erase();
    await this.copy.acknowledged.lowerTo(replica.end);
    await this.copy.closeReplica();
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
    membership.announceFuller(shard);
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
      this.copy.broker = broker;
      membership.changed.raise();
      const checking = this.#check.start(() => this.copy.segments);
      await aborted(signal);
      await checking[Symbol.asyncDispose]();
      this.copy.acknowledged.note(broker.store.log.highWater);
      this.#earlierCounters = this.counters;
      this.copy.broker = undefined;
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
