/** A real ZooKeeper on loopback, for `npm run cluster`, the tests and the benchmark. */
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

interface Placement {
  /** A loopback address: `127.0.0.1`. */
  readonly host?: string;
  /** By default, any that is free. */
  readonly port?: number;
  /** Keeps the terminal's signals from it. */
  readonly detached?: boolean;
}

export class ZooKeeper implements AsyncDisposable {
  readonly port: number;
  readonly #host: string;
  readonly #directory: string;
  readonly #tickMs: number;
  readonly #detached: boolean;
  #child: ChildProcess | undefined;

  private constructor(directory: string, host: string, port: number, tickMs: number, detached: boolean) {
    this.#host = host;
    this.#directory = directory;
    this.port = port;
    this.#tickMs = tickMs;
    this.#detached = detached;
  }

  /** A session lasts at least two ticks, and is found expired up to one tick late. 2 s is ZooKeeper's own example. */
  static async start(
    directory: string,
    tickMs = 2000,
    { host = "127.0.0.1", port, detached = false }: Placement = {},
  ): Promise<ZooKeeper> {
    if (!process.env.ZOOKEEPER_CLASSPATH && !existsSync(CLASSPATH)) {
      throw new Error(
        `${CLASSPATH} is missing; run apt-get install zookeeper, or set ZOOKEEPER_CLASSPATH to its jars`,
      );
    }
    const server = new ZooKeeper(directory, host, await freePort(port), tickMs, detached);
    await server.resume();
    return server;
  }

  get address(): string {
    return `${this.#host.includes(":") ? `[${this.#host}]` : this.#host}:${this.port}`;
  }

  get process(): ChildProcess | undefined {
    return this.#child;
  }

  /** Starts the process, on the data that it had. */
  async resume(): Promise<void> {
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
    };
    mkdirSync(this.#directory, { recursive: true });
    writeFileSync(
      config,
      Object.entries(settings)
        .map((pair) => `${pair.join("=")}\n`)
        .join(""),
    );
    const flags = ["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", CLASSPATH];
    const child = spawn("java", [...flags, "org.apache.zookeeper.server.ZooKeeperServerMain", config], {
      stdio: "ignore",
      detached: this.#detached,
    });
    this.#child = child;
    await once(child, "spawn");
    for (
      const deadlineMs = performance.now() + START_TIMEOUT_MS;
      !(await this.#isServing());
      await sleep(25)
    ) {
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

  #isServing(): Promise<boolean> {
    return new Promise((resolve) => {
      const socket = connect(this.port, this.#host, () => socket.write("srvr"));
      socket.on("data", (answer) => resolve(answer.includes("Zookeeper version")));
      socket.on("error", () => {}).on("close", () => resolve(false));
      socket.setTimeout(1000, () => socket.destroy());
    });
  }
}
