import { type Clock, sleep } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import type { ZooKeeperAddress } from "../settings.ts";
import { Connection, noZooKeeper, type Operation, type Stored, type Ticket } from "./connection.ts";

const log = logger("cluster", "zookeeper");

const RECONNECT_PAUSE_MS = 100;
const REFUSAL_PAUSE_MS = 1000;
const HEARTBEATS_PER_TIMEOUT = 6;

export interface SessionOptions extends ZooKeeperAddress {
  readonly auth: string | undefined;
  readonly timeoutMs: number;
  readonly clock: Clock;
  /** Asked of each new connection before anything else may use it. It throws to refuse. */
  readonly admit?: (read: Session["read"]) => Promise<void>;
  /** Called when something that was watched has changed, and when the connection comes or goes. */
  readonly onChange: () => void;
}

/** A ZooKeeper session that outlives its connections, and is replaced when it expires. Paths are under the root. */
export class Session {
  /** Counts connections. After each new one, watches must be set and ephemeral nodes checked again. */
  connections = 0;
  readonly #options: SessionOptions;
  /** Watches fire once, so an entry lasts until its watch has, and the next read sets another. */
  readonly #watched = new Map<string, Promise<unknown>>();
  readonly #closing = new AbortController();
  #connection: Connection | undefined;
  #admitted: Connection | undefined;
  #lastRefusal: string | undefined;

  constructor(options: SessionOptions) {
    this.#options = options;
  }

  get isConnected(): boolean {
    return this.#admitted?.isOpen ?? false;
  }

  get address(): string {
    return this.#options.servers.join() + this.#options.root;
  }

  /** Keeps a connection until `close`. */
  async run(): Promise<void> {
    const { servers, clock, onChange } = this.#options;
    const { signal } = this.#closing;
    let ticket: Ticket | undefined;
    for (let turn = Math.floor(Math.random() * servers.length); !signal.aborted; turn++) {
      const server = servers[turn % servers.length] as string;
      const connection = new Connection({ ...this.#options, server, ticket });
      this.#connection = connection;
      this.#watched.clear();
      if (await connection.opened) ticket = connection.ticket;
      if (connection.isOpen && (await this.#isAdmitted(connection))) {
        this.#admitted = connection;
        this.connections++;
        log.info("Connected to ZooKeeper at {server}", { server });
        onChange();
        await this.#beat(connection);
        if (!signal.aborted) log.warn("Lost the connection to ZooKeeper at {server}", { server });
        onChange();
      }
      if ((await connection.ended) === "expired") {
        log.warn("The ZooKeeper session has expired; starting another");
        ticket = undefined;
      } else await sleep(clock, RECONNECT_PAUSE_MS, signal);
    }
  }

  async read(path: string): Promise<Stored | undefined> {
    return this.#open.read(this.#under(path));
  }

  async list(path: string): Promise<string[]> {
    return this.#open.list(this.#under(path));
  }

  watch(path: string): Promise<Stored | undefined> {
    return this.#watching(path, (watcher) => this.#open.read(this.#under(path), watcher));
  }

  watchList(path: string): Promise<string[]> {
    return this.#watching(`${path}/`, (watcher) => this.#open.list(this.#under(path), watcher));
  }

  /** All or nothing, and false on a conflict. With `outcome_unknown`, only a later read can tell. */
  async commit(...operations: Operation[]): Promise<boolean> {
    const rooted = operations.map((operation) => {
      const [verb, path] = Object.entries(operation)[0] as [string, string];
      return { ...operation, [verb]: this.#under(path) };
    });
    return this.#open.commit(rooted);
  }

  /** Makes these nodes, and the root, unless they exist. */
  async makeFolders(paths: readonly string[]): Promise<void> {
    const parts = this.#options.root.split("/");
    const ancestors = parts.slice(1).map((_, index) => parts.slice(0, index + 2).join("/"));
    for (const path of [...ancestors, ...paths.map((each) => this.#under(each))]) {
      if (!(await this.#open.read(path))) await this.#open.commit([{ create: path }]);
    }
  }

  async close(): Promise<void> {
    this.#closing.abort();
    await this.#connection?.close();
  }

  get #open(): Connection {
    if (this.#admitted?.isOpen) return this.#admitted;
    throw noZooKeeper(this.#options.servers.join());
  }

  async #isAdmitted(connection: Connection): Promise<boolean> {
    try {
      await this.#options.admit?.((path) => connection.read(this.#under(path)));
      this.#lastRefusal = undefined;
      return true;
    } catch (error) {
      if (!connection.isOpen) return false;
      const reason = messageOf(error);
      if (reason !== this.#lastRefusal) log.error("{reason}", { reason });
      this.#lastRefusal = reason;
      connection.cut();
      await sleep(this.#options.clock, REFUSAL_PAUSE_MS, this.#closing.signal);
      return false;
    }
  }

  #under(path: string): string {
    return this.#options.root + path;
  }

  async #watching<T>(key: string, read: (watcher: () => void) => Promise<T>): Promise<T> {
    const known = this.#watched.get(key);
    if (known) return known as Promise<T>;
    const forget = (): unknown => this.#watched.get(key) === reading && this.#watched.delete(key);
    const reading: Promise<T> = read(() => {
      forget();
      this.#options.onChange();
    });
    this.#watched.set(key, reading);
    reading.catch(forget);
    return reading;
  }

  /** A call that gets no answer cuts the connection. */
  async #beat(connection: Connection): Promise<void> {
    const ended = new AbortController();
    connection.ended.then(() => ended.abort());
    while (connection.isOpen) {
      await sleep(this.#options.clock, connection.timeoutMs / HEARTBEATS_PER_TIMEOUT, ended.signal);
      await connection.read(this.#options.root).catch(() => {});
    }
  }
}
