/** A real ZooKeeper server, by default alone and on loopback, for `npm run cluster`, the tests and the benchmark. */
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { freePort } from "./serving.ts";

/** Where Debian's package puts it. */
const CLASSPATH = process.env.ZOOKEEPER_CLASSPATH ?? "/usr/share/java/zookeeper.jar";
const START_TIMEOUT_MS = 60_000;

/** In ticks: how long a server may take to join its leader, and then to answer it. */
const QUORUM_LIMITS = { initLimit: 50, syncLimit: 15 };
const QUORUM_PORTS = "2888:3888";

interface Placement {
  /** `127.0.0.1`. */
  readonly host?: string;
  /** By default, any that is free. */
  readonly port?: number;
  /** Keeps the terminal's signals from it. */
  readonly detached?: boolean;
  /** The hosts of all the servers of its ensemble, with its own among them. */
  readonly ensemble?: readonly string[];
  /** A command that runs Java on `host`, in its own process. */
  readonly launcher?: readonly string[];
}

export class ZooKeeper implements AsyncDisposable {
  readonly port: number;
  readonly #host: string;
  readonly #directory: string;
  readonly #tickMs: number;
  readonly #placement: Placement;
  #child: ChildProcess | undefined;

  private constructor(directory: string, port: number, tickMs: number, placement: Placement) {
    this.#host = placement.host ?? "127.0.0.1";
    this.#directory = directory;
    this.port = port;
    this.#tickMs = tickMs;
    this.#placement = placement;
  }

  /** A session lasts at least two ticks, and is found expired up to one tick late. 2 s is ZooKeeper's own example. */
  static async start(directory: string, tickMs = 2000, placement: Placement = {}): Promise<ZooKeeper> {
    if (!process.env.ZOOKEEPER_CLASSPATH && !existsSync(CLASSPATH)) {
      throw new Error(
        `${CLASSPATH} is missing; run apt-get install zookeeper, or set ZOOKEEPER_CLASSPATH to its jars`,
      );
    }
    // A server on another host cannot clash with a port here.
    const port = (placement.launcher && placement.port) ?? (await freePort(placement.port));
    const server = new ZooKeeper(directory, port, tickMs, placement);
    await server.resume();
    return server;
  }

  get address(): string {
    return `${this.#host.includes(":") ? `[${this.#host}]` : this.#host}:${this.port}`;
  }

  get process(): ChildProcess | undefined {
    return this.#child;
  }

  /** Starts the process, on the data that it had. In an ensemble it is ready only once a majority runs. */
  async resume(): Promise<void> {
    const { detached = false, ensemble, launcher = [] } = this.#placement;
    const servers = ensemble?.map((host, index) => [`server.${index + 1}`, `${host}:${QUORUM_PORTS}`]);
    const config = join(this.#directory, "zoo.cfg");
    const settings = {
      dataDir: this.#directory,
      clientPort: this.port,
      clientPortAddress: this.#host,
      tickTime: this.#tickMs,
      maxSessionTimeout: 60_000,
      maxClientCnxns: 0,
      preAllocSize: 1024,
      "admin.enableServer": false,
      ...(servers && { ...QUORUM_LIMITS, ...Object.fromEntries(servers) }),
    };
    mkdirSync(this.#directory, { recursive: true });
    if (ensemble) writeFileSync(join(this.#directory, "myid"), `${ensemble.indexOf(this.#host) + 1}`);
    writeFileSync(
      config,
      Object.entries(settings)
        .map((pair) => `${pair.join("=")}\n`)
        .join(""),
    );
    const flags = ["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"];
    const main = `org.apache.zookeeper.server.${ensemble ? "quorum.QuorumPeerMain" : "ZooKeeperServerMain"}`;
    const [program, ...args] = [
      ...launcher,
      "java",
      ...flags,
      "-Dzookeeper.jmx.log4j.disable=true",
      "-cp",
      CLASSPATH,
      main,
      config,
    ];
    const child = spawn(program as string, args, { stdio: "ignore", detached });
    this.#child = child;
    await once(child, "spawn");
    for (const deadlineMs = performance.now() + START_TIMEOUT_MS; !(await this.mode()); await sleep(25)) {
      if (child.exitCode === null && performance.now() < deadlineMs) continue;
      await this.kill();
      throw new Error(`${child.spawnargs.join(" ")} did not become ready; run it by hand to see why`);
    }
  }

  async kill(): Promise<void> {
    const child = this.#child;
    this.#child = undefined;
    if (child && (child.exitCode ?? child.signalCode) === null)
      await Promise.all([once(child, "exit"), child.kill("SIGKILL")]);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.kill();
  }

  /** `standalone`, `leader` or `follower`, and undefined while it does not serve. */
  mode(): Promise<string | undefined> {
    return new Promise((resolve) => {
      const socket = connect(this.port, this.#host, () => socket.write("srvr"));
      let answer = "";
      socket.on("data", (bytes) => {
        answer += bytes;
      });
      socket.on("error", () => {}).on("close", () => resolve(/^Mode: (\w+)/m.exec(answer)?.[1]));
      socket.setTimeout(1000, () => socket.destroy());
    });
  }
}
