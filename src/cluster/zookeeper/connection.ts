/**
 * One TCP connection to one ZooKeeper server, and the only file that knows the client library. Its own
 * reconnection is switched off: it never notices a silent server, and replays requests ahead of their credentials.
 */
import type { EventEmitter } from "node:events";
import type { Socket } from "node:net";
import library from "node-zookeeper-client";
import { type HostAndPort, hostAndPort } from "../../runtime/addresses.ts";
import type { Clock } from "../../runtime/clock.ts";
import { BrokerError } from "../../runtime/errors.ts";

const { ACL, CreateMode, Exception } = library as typeof library & {
  ACL: Record<"CREATOR_ALL_ACL" | "OPEN_ACL_UNSAFE", library.ACL[]>;
};

const DEFAULT_PORT = 2181;
const MANAGER_STATE = { connecting: 1, connected: 2, expired: -3 } as const;
const CONFLICTS = [Exception.NO_NODE, Exception.NODE_EXISTS, Exception.BAD_VERSION];
const MODES = {
  persistent: CreateMode.PERSISTENT,
  ephemeral: CreateMode.EPHEMERAL,
  sequential: CreateMode.PERSISTENT_SEQUENTIAL,
};

interface Manager extends EventEmitter {
  connect(): void;
  servers: { host: string; port: number }[];
  socket?: Socket;
  connectTimeoutHandler?: ReturnType<typeof setTimeout>;
}

/** What lets a later connection go on with the same session. */
export interface Ticket {
  readonly sessionId: Buffer;
  readonly sessionPassword: Buffer;
}

export interface Stored {
  readonly data: Buffer | undefined;
  /** ZooKeeper's version of the node. */
  readonly revision: number;
  readonly children: number;
  /** Whether it is an ephemeral node of this session. */
  readonly isOurs: boolean;
}

export type Operation =
  | { readonly create: string; readonly data?: Buffer; readonly mode?: keyof typeof MODES }
  | { readonly set: string; readonly data: Buffer; readonly revision?: number }
  | { readonly check: string; readonly revision?: number }
  | { readonly remove: string; readonly revision?: number };

export interface ConnectionOptions {
  readonly server: string;
  readonly auth: string | undefined;
  readonly timeoutMs: number;
  readonly ticket: Ticket | undefined;
  readonly clock: Clock;
}

type Callback<T> = (error: unknown, result?: T) => void;

export class Connection {
  /** False if the connection ended first. */
  readonly opened: Promise<boolean>;
  readonly ended: Promise<"lost" | "expired">;
  readonly #options: ConnectionOptions;
  readonly #client: library.Client;
  readonly #manager: Manager;
  readonly #end = Promise.withResolvers<"lost" | "expired">();
  readonly #calls = new Set<() => void>();
  #isOpen = false;

  constructor(options: ConnectionOptions) {
    const { server, auth, timeoutMs, ticket, clock } = options;
    const opened = Promise.withResolvers<boolean>();
    const client = library.createClient(server, { sessionTimeout: timeoutMs, ...ticket });
    this.opened = opened.promise;
    this.ended = this.#end.promise;
    this.#options = options;
    this.#client = client;
    this.#manager = (client as unknown as { connectionManager: Manager }).connectionManager;
    // The library splits an address at its first colon, which breaks one of IPv6.
    const { host, port = DEFAULT_PORT } = hostAndPort(server) as HostAndPort;
    this.#manager.servers = [{ host, port }];
    if (auth !== undefined) client.addAuthInfo("digest", Buffer.from(auth));
    const cancel = clock.after(timeoutMs / 2, () => this.cut());
    this.ended.then(() => opened.resolve(false));
    this.opened.then(cancel);
    this.#manager.on("state", (state: number) => {
      if (state === MANAGER_STATE.connected) {
        this.#isOpen = true;
        opened.resolve(true);
      } else if (state !== MANAGER_STATE.connecting)
        this.cut(state === MANAGER_STATE.expired ? "expired" : "lost");
    });
    client.connect();
    this.#manager.connect = () => {};
  }

  get isOpen(): boolean {
    return this.#isOpen;
  }

  get ticket(): Ticket {
    return { sessionId: this.#client.getSessionId(), sessionPassword: this.#client.getSessionPassword() };
  }

  /** The server may have chosen another than was asked for. */
  get timeoutMs(): number {
    return this.#client.getSessionTimeout();
  }

  /** `watcher` is called once, when the node next changes or is created. */
  async read(path: string, watcher?: () => void): Promise<Stored | undefined> {
    const client = this.#client;
    for (;;) {
      const stored = await this.#call<Stored>("read", (done) =>
        client.getData(path, watcher as () => void, (error, data, stat) =>
          done(error, stat && this.#storedOf(data, stat)),
        ),
      );
      if (stored || !watcher) return stored;
      // Only `exists` leaves a watch on a node that is not there.
      if (!(await this.#call("read", (done) => client.exists(path, watcher, done)))) return undefined;
    }
  }

  async list(path: string, watcher?: () => void): Promise<string[]> {
    const list = (done: Callback<string[]>): void =>
      this.#client.getChildren(path, watcher as () => void, done);
    return (await this.#call("read", list))?.sort() ?? [];
  }

  /** All or nothing. False if a node is missing, exists already or has another revision. */
  async commit(operations: readonly Operation[]): Promise<boolean> {
    const transaction = this.#client.transaction();
    const acl = this.#options.auth === undefined ? ACL.OPEN_ACL_UNSAFE : ACL.CREATOR_ALL_ACL;
    for (const operation of operations) {
      if ("create" in operation) {
        const { create: path, data = Buffer.alloc(0), mode = "persistent" } = operation;
        transaction.create(path, data, acl, MODES[mode]);
        // The library takes revision 0 to mean "any revision", so a new node is set once more to raise it to 1.
        if (mode !== "sequential") transaction.setData(path, data);
      } else if ("set" in operation) transaction.setData(operation.set, operation.data, operation.revision);
      else if ("check" in operation) transaction.check(operation.check, operation.revision);
      else transaction.remove(operation.remove, operation.revision);
    }
    return (await this.#call("write", (done) => transaction.commit(done))) !== undefined;
  }

  /** Ends the session too, so that its ephemeral nodes go at once. */
  async close(): Promise<void> {
    const socket = this.#manager.socket;
    if (this.#isOpen && socket) {
      this.#manager.removeAllListeners("state");
      await this.#call("read", (done) => {
        socket.once("close", () => done(undefined));
        this.#client.close();
      }).catch(() => {});
    }
    this.cut();
  }

  cut(how: "lost" | "expired" = "lost"): void {
    this.#isOpen = false;
    this.#end.resolve(how);
    for (const fail of this.#calls) fail();
    // The library makes its socket a tick after it is asked to connect.
    setImmediate(() => {
      clearTimeout(this.#manager.connectTimeoutHandler);
      this.#manager.socket?.destroy();
    });
  }

  #storedOf(data: Buffer | undefined, stat: library.Stat): Stored {
    const isOurs = stat.ephemeralOwner.equals(this.#client.getSessionId());
    return { data, revision: stat.version, children: stat.numChildren, isOurs };
  }

  /** Undefined stands for a conflict. */
  #call<T>(kind: "read" | "write", start: (done: Callback<T>) => void): Promise<T | undefined> {
    const { server, clock } = this.#options;
    if (!this.#isOpen) return Promise.reject(noZooKeeper(server));
    const { promise, resolve, reject } = Promise.withResolvers<T | undefined>();
    const fail = (): void => reject(kind === "write" ? inDoubt(server) : noZooKeeper(server));
    // With the pause between heartbeats this is two thirds of the session, which leaves time to reach another server.
    const cancel = clock.after(this.timeoutMs / 2, () => this.cut());
    this.#calls.add(fail);
    start((error, result) => {
      const code = (error as library.Exception | null)?.code;
      if (!error) resolve(result);
      else if (CONFLICTS.includes(code as number)) resolve(undefined);
      else if (code === Exception.NO_AUTH) reject(notAllowed(server));
      else if (code === Exception.CONNECTION_LOSS || code === Exception.SESSION_EXPIRED) this.cut();
      else reject(error);
    });
    return promise.finally(() => {
      cancel();
      this.#calls.delete(fail);
    });
  }
}

export function noZooKeeper(servers: string): BrokerError {
  return new BrokerError("no_zookeeper", {
    problem: `This broker cannot reach ZooKeeper at ${servers}`,
    remedy: "check that a majority of its servers runs, or try another broker",
  });
}

function inDoubt(server: string): BrokerError {
  return new BrokerError("outcome_unknown", {
    problem: `The connection to ZooKeeper at ${server} ended before it answered a change`,
    remedy: "look whether the change was made, and if not ask again",
  });
}

function notAllowed(server: string): BrokerError {
  return new BrokerError("invalid_setting", {
    problem: `ZooKeeper at ${server} does not let this broker use the cluster's nodes`,
    remedy: "give it the --zookeeper-auth that the cluster was started with",
  });
}
