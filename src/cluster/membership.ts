import type { Clock } from "../runtime/clock.ts";
import { BrokerError, hasCode } from "../runtime/errors.ts";
import { Mutex } from "../runtime/mutex.ts";
import type { Scheduler, Task } from "../runtime/scheduler.ts";
import { Signal } from "../runtime/signal.ts";
import type { History } from "../store/replication/epoch-history.ts";
import { control } from "./controller.ts";
import type { Identity } from "./enrolment.ts";
import { Observations } from "./observations.ts";
import { tipOf } from "./replication/fuller-copy.ts";
import type { MemberSettings } from "./settings.ts";
import { replaceAfterMs } from "./shared-settings.ts";
import { NODES, type Registration } from "./zookeeper/nodes.ts";
import type { Session } from "./zookeeper/session.ts";
import { checkCluster, readView, refuseOlder, type View } from "./zookeeper/view.ts";

const RETRY_MS = 2000;
/** A broker or a copy counts as steady once it has been back for this many session timeouts. */
const SETTLING_TIMEOUTS = 8;

/** Keeps this broker registered, and its view of the cluster fresh. Without ZooKeeper the last view stands. */
export class Membership {
  readonly session: Session;
  readonly identity: Identity;
  /** Raised by each new view, and when a shard here begins or ends serving. */
  readonly changed: Signal;
  readonly observations: Observations;
  readonly #clock: Clock;
  readonly #zone: string | undefined;
  readonly #viewListeners: ((view: View) => void)[] = [];
  readonly #refresh: Task;
  readonly #control: Task;
  readonly #mutex = new Mutex();
  #view: View | undefined;
  #viewConnection: number | undefined;
  #registration: Registration;
  #registered: { readonly connection: number; readonly registration: Registration } | undefined;

  constructor(
    session: Session,
    identity: Identity,
    registration: Registration,
    scheduler: Scheduler,
    clock: Clock,
    { sessionTimeout, zone }: MemberSettings,
  ) {
    this.observations = new Observations(SETTLING_TIMEOUTS * sessionTimeout);
    this.#clock = clock;
    this.#zone = zone;
    this.session = session;
    this.identity = identity;
    this.changed = new Signal(clock);
    this.#registration = registration;
    this.#refresh = whileConnected(scheduler, "watch-cluster", () =>
      this.#mutex.run(() => this.#view && this.#readAgain()),
    );
    this.#control = whileConnected(
      scheduler,
      "control-cluster",
      () => this.#controlOnce(),
      sessionTimeout / 2,
    );
  }

  get view(): View {
    return this.#view as View;
  }

  get self(): number {
    return this.identity.broker;
  }

  /** Calls `listener` with each later view, after those who subscribed earlier and before `changed` is raised. */
  subscribe(listener: (view: View) => void): void {
    this.#viewListeners.push(listener);
  }

  /** The first registration and view. A failure is the caller's to report. */
  register(): Promise<void> {
    return this.#mutex.run(() => this.#readAgain());
  }

  refresh(): Promise<void> {
    return this.#refresh.run();
  }

  wake(): void {
    this.#refresh.wake();
  }

  /** Tells the cluster whether this broker has a checked replica of a shard, and so may follow or lead it. */
  announceReplica(shard: number, isSound: boolean): void {
    const { sound } = this.#registration;
    if (sound.includes(shard) === isSound) return;
    this.#announce({ sound: isSound ? [...sound, shard] : sound.filter((each) => each !== shard) });
  }

  /** Tells operators of a replica that has acknowledged writes which its leader lacks. With none, takes that back. */
  announceFuller(shard: number, replica?: History): void {
    const { fuller = [] } = this.#registration;
    const others = fuller.filter((each) => each.shard !== shard);
    const wasFuller = others.length < fuller.length;
    // A replica that refuses its leader does not grow, so what was announced still holds.
    if (wasFuller === (replica !== undefined)) return;
    this.#announce({ fuller: replica ? [...others, { shard, ...tipOf(replica) }] : others });
  }

  noteRocketmq(address: string): void {
    this.#announce({ rocketmq: address });
  }

  noteStopping(): void {
    this.#announce({ stopping: true });
  }

  #announce(change: Partial<Registration>): void {
    this.#registration = { ...this.#registration, ...change };
    this.wake();
  }

  /** Time decides only on a view of this connection: a broker may have come back while ZooKeeper was away. */
  async #controlOnce(): Promise<void> {
    const { session, view } = this;
    if (this.#viewConnection !== session.connections) return;
    await control(
      session,
      view,
      this.self,
      this.observations.standingAt(this.#clock.elapsed(), replaceAfterMs(view.config)),
    );
  }

  async #readAgain(): Promise<void> {
    const wanted = { connection: this.session.connections, registration: this.#registration };
    const last = this.#registered;
    // A new connection may be to a ZooKeeper server that lags. Registering is a write, which makes that server
    // catch up, so the view that is read next is never older than the last.
    if (last?.connection !== wanted.connection || last.registration !== wanted.registration) {
      await this.#register(wanted.registration);
      this.#registered = wanted;
    }
    const view = await readView(this.session, this.identity.cluster);
    if (this.#view) refuseOlder(this.session, view, this.#view);
    [this.#view, this.#viewConnection] = [view, wanted.connection];
    this.observations.note(view, this.#clock.elapsed());
    for (const listener of this.#viewListeners) listener(view);
    this.changed.raise();
    this.#control.wake();
  }

  async #register(registration: Registration): Promise<void> {
    const { session, self, identity } = this;
    const [path, data] = [NODES.brokers.at(self), NODES.brokers.encode(registration)];
    for (;;) {
      await checkCluster(session, (at) => session.read(at), identity.cluster);
      const found = NODES.brokers.decode(await session.read(path));
      if (found?.isOurs && (await session.commit({ set: path, data, revision: found.revision }))) return;
      if (found && found.url !== registration.url) throw idInUse(self, found.url);
      // This process has the broker's directory and URL, so any other node that names this broker was left by
      // an earlier session, and can be removed.
      const controller = NODES.controller.decode(await session.read(NODES.controller.path));
      const wasController = controller?.broker === self && !controller.isOurs;
      const known = NODES.known.at(self);
      const before = NODES.known.decode(await session.read(known));
      const { url, format } = registration;
      const lasting = NODES.known.encode({ url, format, zone: this.#zone, draining: before?.draining });
      const isDone = await session.commit(
        ...(found ? [{ remove: path, revision: found.revision }] : []),
        ...(wasController
          ? [
              { check: NODES.controllerEpoch.path, revision: controller.epoch },
              { remove: NODES.controller.path },
            ]
          : []),
        { create: path, data, mode: "ephemeral" },
        before ? { set: known, data: lasting, revision: before.revision } : { create: known, data: lasting },
      );
      if (isDone) return;
    }
  }
}

/** Schedules a task that ignores a lost connection. Reconnecting brings a new view, which wakes the task again. */
export function whileConnected(
  scheduler: Scheduler,
  name: string,
  work: () => Promise<void>,
  periodMs?: number,
): Task {
  const attempt = (): Promise<void> =>
    work().catch((error: unknown) => {
      if (isConnectionLoss(error)) return;
      task.wakeIn(RETRY_MS);
      throw error;
    });
  const task: Task = scheduler.schedule(name, attempt, periodMs === undefined ? {} : { periodMs });
  return task;
}

export function isConnectionLoss(error: unknown): boolean {
  return hasCode(error, "no_zookeeper", "outcome_unknown");
}

function idInUse(broker: number, url: string): BrokerError {
  return new BrokerError("store_locked", {
    problem: `Broker ${broker}, whose directory this is, is registered at ${url}`,
    remedy:
      "if it has just moved here, wait for its session to expire; a new broker needs an empty directory",
  });
}
