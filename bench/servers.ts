import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import process from "node:process";
import { type Command, EXECUTABLE, ROOT, run, scriptCommand } from "../scripts/project.ts";
import { freePort, untilHealthy } from "../scripts/serving.ts";
import { contenderEnvironment, end, isProfiling } from "./profile.ts";

/** Disposing of it is a kill -9. */
export interface Server extends AsyncDisposable {
  readonly url: string;
  readonly pid: number;
  readonly readyMs: number;
  readonly closed: Promise<unknown>;
}

const START_TIMEOUT_MS = 60_000;
const KEPT_OUTPUT = 100_000;

let built = false;

async function start(
  [program, ...args]: Command,
  url: string,
  untilReady: (child: ChildProcess) => Promise<void>,
): Promise<Server> {
  const startMs = performance.now();
  const child = spawn(program, args, {
    cwd: ROOT,
    stdio: ["ignore", "pipe", "pipe"],
    env: contenderEnvironment(),
  });
  const kill = (): void => void child.kill("SIGKILL");
  await once(child, "spawn");
  const closed = once(child, "close").then(() => process.off("exit", kill));
  process.on("exit", kill);
  child.stdout.resume();
  child.stderr.resume();
  await untilReady(child);
  return {
    url,
    pid: child.pid as number,
    readyMs: performance.now() - startMs,
    closed,
    async [Symbol.asyncDispose](): Promise<void> {
      end(child, () => child.kill("SIGTERM"));
      await closed;
    },
  };
}

export async function serveKeelmq(dir: string, ...flags: string[]): Promise<Server> {
  return serveKeelmqAt(String(await freePort()), dir, ...flags);
}

export function serveKeelmqAt(port: string, dir: string, ...flags: string[]): Promise<Server> {
  if (!built) run(scriptCommand("bun", "scripts/build.ts"));
  built = true;
  const url = `http://127.0.0.1:${port}`;
  // A profile of the source names files and lines.
  const program: Command = isProfiling() ? scriptCommand("bun", "src/cli/main.ts") : [EXECUTABLE];
  return start([...program, "serve", "--dir", dir, "--port", port, ...flags], url, (child) =>
    untilHealthy(url, child),
  );
}

export function need(program: string, source: string): void {
  if (Bun.which(program) !== null) return;
  throw new Error(`This row needs ${program} on the PATH; install ${source}`);
}

/** Starts a program that is ready once it has printed `readyText`. */
export function serve(command: Command, url: string, readyText: string): Promise<Server> {
  const untilReady = (child: ChildProcess): Promise<void> =>
    new Promise((resolve, reject) => {
      let output = "";
      const deadline = setTimeout(() => child.kill("SIGKILL"), START_TIMEOUT_MS);
      const watch = (chunk: unknown): void => {
        output = (output + chunk).slice(-KEPT_OUTPUT);
        if (!output.includes(readyText)) return;
        clearTimeout(deadline);
        resolve();
      };
      child.stdout?.on("data", watch);
      child.stderr?.on("data", watch);
      child.on("close", () => reject(new Error(`${command[0]} did not become ready:\n${output}`)));
    });
  return start(command, url, untilReady);
}

/** On SQLite, with its limit of 10,000 requests a minute lifted. */
export async function serveBunqueue(dir: string): Promise<Server> {
  const [port, httpPort] = [String(await freePort()), String(await freePort())];
  const flags = ["--host", "127.0.0.1", "--tcp-port", port, "--http-port", httpPort];
  const start = scriptCommand("bun", "node_modules/bunqueue/dist/cli/index.js", "start", ...flags);
  const command: Command = [
    "env",
    "RATE_LIMIT_MAX_REQUESTS=1000000000",
    ...start,
    "--data-path",
    join(dir, "jobs.db"),
  ];
  return serve(command, `tcp://127.0.0.1:${port}`, `127.0.0.1:${port}`);
}

/** If `flushed`, it flushes before each answer, and neither snapshots nor rewrites its log meanwhile. */
export async function serveRedis(dir: string, flushed: boolean = true): Promise<Server> {
  need("redis-server", "Redis 7 or later");
  const port = String(await freePort());
  const durable = { save: "", appendonly: "yes", appendfsync: "always", "auto-aof-rewrite-percentage": "0" };
  const settings = { bind: "127.0.0.1", port, dir, ...(flushed && durable) };
  const flags = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, value]);
  return serve(["redis-server", ...flags], `redis://127.0.0.1:${port}`, "Ready to accept connections");
}
