import { join } from "node:path";
import type { Keelmq } from "../api/types.ts";
import type { BrokerOpener } from "../broker/broker.ts";
import type { BrokerSettings } from "../broker/settings.ts";
import { type Clock, sleep } from "../runtime/clock.ts";
import { BrokerError } from "../runtime/errors.ts";
import { logger } from "../runtime/logging.ts";
import { Scheduler, type Task } from "../runtime/scheduler.ts";
import { SteadyClock, WATCH_CLOCK_MS } from "../runtime/steady-clock.ts";
import { Throttle } from "../runtime/throttle.ts";
import { lockStore, pathsOf } from "../store/directory.ts";
import { makeDirectories } from "../store/disk/files.ts";
import { realDisk } from "../store/disk/real-disk.ts";
import { NEWEST_FORMAT } from "../store/format/version.ts";
import { decide } from "./decisions.ts";
import { enrol, type Identity, shardDirectory } from "./enrolment.ts";
import { deleteAskedTopics, publishGroups } from "./leader-duties.ts";
import { isConnectionLoss, Membership, whileConnected } from "./membership.ts";
import { hasRecords } from "./own-copy.ts";
import { PlacementRecovery } from "./placement-recovery.ts";
import { CHECK_BYTES_PER_SECOND } from "./replication/background-check.ts";
import { type MemberSettings, SHAPE_SETTINGS, type ZooKeeperAddress } from "./settings.ts";
import { Shard } from "./shard.ts";
import { ShardLoads } from "./shard-loads.ts";
import { Session } from "./zookeeper/session.ts";
import { checkCluster, type View } from "./zookeeper/view.ts";

const log = logger("cluster");

const JOIN_TIMEOUT_MS = 15_000;
const JOIN_PAUSE_MS = 20;
const DUTIES_PERIOD_MS = 2000;
const SUCCESSION_TIMEOUT_MS = 1500;

export interface MemberOptions {
  readonly directory: string;
  readonly url: string;
  readonly settings: BrokerSettings & MemberSettings;
  readonly clock: Clock;
  readonly openBroker: BrokerOpener;
  readonly signal?: AbortSignal | undefined;
}

/** One broker of a cluster: its session, its registration and its copies. Starts them in order, stops them in reverse. */
export class Member implements AsyncDisposable {
  readonly options: MemberOptions;
  readonly membership: Membership;
  readonly scheduler: Scheduler;
  readonly shards = new Map<number, Shard>();
  /** The whole cluster, once this broker has joined it. Its shards send dead letters to other shards through that. */
  readonly cluster: PromiseWithResolvers<Pick<Keelmq, "sendEach">> = Promise.withResolvers();
  readonly loads: ShardLoads;
  readonly #deletions: Task;
  readonly #recovery: PlacementRecovery;
  readonly #recovering: Task;
  readonly #checkThrottle: Throttle;
  /** One for all shards and roles, or a store that opens during a step would believe it. */
  readonly #clock: SteadyClock;
  /** Shards that have a directory here, though they may have moved away while this broker was down. */
  readonly #onDisk: ReadonlySet<number>;
  #parts = new AsyncDisposableStack();
  #isStopping = false;

  private constructor(
    options: MemberOptions,
    membership: Membership,
    scheduler: Scheduler,
    onDisk: Set<number>,
  ) {
    this.options = options;
    this.membership = membership;
    this.scheduler = scheduler;
    this.#onDisk = onDisk;
    this.loads = new ShardLoads(membership, this.shards, options.clock);
    this.#clock = SteadyClock.over(options.clock);
    scheduler.schedule("watch-clock", () => this.#clock.now(), { periodMs: WATCH_CLOCK_MS });
    this.#deletions = whileConnected(
      scheduler,
      "delete-topics",
      () => deleteAskedTopics(this),
      DUTIES_PERIOD_MS,
    );
    whileConnected(scheduler, "publish-groups", () => publishGroups(this), DUTIES_PERIOD_MS);
    this.#checkThrottle = new Throttle(CHECK_BYTES_PER_SECOND, options.clock);
    this.#recovery = new PlacementRecovery(membership, options.directory);
    this.#recovering = whileConnected(
      scheduler,
      "recover-placements",
      () => this.#recovery.check().then(() => this.#recovery.publish(this.shards)),
      DUTIES_PERIOD_MS,
    );
    scheduler.schedule("sample-load", () => this.loads.sample(), { periodMs: DUTIES_PERIOD_MS });
    scheduler.schedule(
      "save-acknowledged",
      () => Promise.all(Array.from(this.shards.values(), (shard) => shard.copy.saveAcknowledged())),
      { periodMs: DUTIES_PERIOD_MS },
    );
    membership.subscribe((view) => this.#noteView(view));
  }

  static async join(options: MemberOptions): Promise<Member> {
    const { directory, url, settings, clock } = options;
    refuseAsync(settings);
    await using parts = new AsyncDisposableStack();
    const others = join(directory, "shards");
    await makeDirectories(realDisk, others);
    const lock = await lockStore(realDisk, { ...pathsOf(others), root: directory });
    parts.defer(() => lock.close());

    let membership: Membership | undefined;
    let identity: Identity | undefined;
    const session: Session = new Session({
      ...(settings.zookeeper as ZooKeeperAddress),
      auth: settings.zookeeperAuth,
      timeoutMs: settings.sessionTimeout,
      clock,
      // Until this broker has enrolled, it belongs to no cluster that a server could be held against.
      admit: async (read) => identity && checkCluster(session, read, identity.cluster),
      onChange: () => membership?.wake(),
    });
    const connecting = session.run();
    parts.defer(() => session.close().then(() => connecting));
    identity = await patiently(options, () => enrol({ ...options, session }));

    const scheduler = new Scheduler(clock);
    scheduler.start();
    parts.defer(() => scheduler.shutdown());
    const registration = { url, sound: [], stopping: false, format: NEWEST_FORMAT };
    membership = new Membership(session, identity, registration, scheduler, clock, settings);
    const onDisk = new Set((await realDisk.list(others)).map(Number));
    if (await hasRecords(pathsOf(directory))) onDisk.add(0);
    const member = new Member(options, membership, scheduler, onDisk);
    parts.defer(() => member.#closeShards());
    await patiently(options, () => member.membership.register());
    await patiently(options, () => member.#recovery.check());
    member.#warnOfIdleSettings();
    log.info("This is broker {broker} of the cluster {cluster}, at {url}", {
      broker: identity.broker,
      cluster: identity.cluster,
      url,
    });
    member.#parts = parts.move();
    return member;
  }

  /** Gives up every leadership, and waits until the others have gone on without this broker. */
  async handOver(): Promise<void> {
    const { membership } = this;
    this.#isStopping = true;
    await Promise.all(Array.from(this.shards.values(), (shard) => shard.resign()));
    membership.noteStopping();
    const isReplaced = (): boolean =>
      !membership.session.isConnected ||
      (membership.view.brokers.get(membership.self)?.stopping !== false &&
        decide(membership.view).size === 0);
    await membership.changed.until(isReplaced, SUCCESSION_TIMEOUT_MS);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#parts.disposeAsync();
  }

  #noteView(view: View): void {
    const { membership } = this;
    const { directory, settings } = this.options;
    const sendEach: Keelmq["sendEach"] = async (...given) => (await this.cluster.promise).sendEach(...given);
    const openBroker: BrokerOpener = (folder, own, dependencies) =>
      this.options.openBroker(folder, own, { ...dependencies, sendEach });
    for (const [id, { replicas }] of view.shards) {
      const shard = this.shards.get(id);
      if (shard) shard.noteView();
      else if (!this.#isStopping && (replicas.includes(membership.self) || this.#onDisk.has(id)))
        this.shards.set(
          id,
          new Shard({
            id,
            directory: shardDirectory(directory, id),
            membership,
            settings,
            clock: this.#clock,
            openBroker,
            checkThrottle: this.#checkThrottle,
          }),
        );
    }
    if (view.deletions.size > 0) this.#deletions.wake();
    if (view.unplaced) this.#recovering.wake();
  }

  async #closeShards(): Promise<void> {
    this.#isStopping = true;
    await Promise.all(Array.from(this.shards.values(), (shard) => shard.close()));
  }

  #warnOfIdleSettings(): void {
    for (const name of Object.keys(SHAPE_SETTINGS) as (keyof typeof SHAPE_SETTINGS)[]) {
      const [given, stored] = [this.options.settings[name], this.membership.view.config[name]];
      if (given !== undefined && given !== stored)
        log.warn("The cluster keeps its {name}, {stored}; `keelmq cluster set` changes it", { name, stored });
    }
  }
}

/** ZooKeeper may be starting too. */
async function patiently<T>({ clock, signal }: MemberOptions, step: () => Promise<T>): Promise<T> {
  const deadlineMs = clock.elapsed() + JOIN_TIMEOUT_MS;
  for (;;) {
    try {
      return await step();
    } catch (error) {
      if (!isConnectionLoss(error) || clock.elapsed() > deadlineMs || signal?.aborted) throw error;
      await sleep(clock, JOIN_PAUSE_MS);
    }
  }
}

function refuseAsync({ flush }: BrokerSettings): void {
  if (flush === "sync") return;
  throw new BrokerError("invalid_setting", {
    problem: "A cluster acknowledges only what its copies have flushed, so it cannot run with --flush async",
    remedy: "leave that setting out",
  });
}
