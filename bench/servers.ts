import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import process from "node:process";
import { type Command, EXECUTABLE, run, scriptCommand } from "../scripts/project.ts";
import { freePort, untilHealthy } from "../scripts/serving.ts";

/** Disposing of it is a kill -9. */
export interface Server extends AsyncDisposable {
  readonly url: string;
  readonly pid: number;
  readonly readyMs: number;
}

let built = false;

async function start(
  [program, ...args]: Command,
  url: string,
  untilReady: (child: ChildProcess) => Promise<void>,
): Promise<Server> {
  const startMs = performance.now();
  const child = spawn(program, args, { stdio: ["ignore", "pipe", "ignore"] });
  const kill = (): void => void child.kill("SIGKILL");
  await once(child, "spawn");
  const closed = once(child, "close").then(() => process.off("exit", kill));
  process.on("exit", kill);
  child.stdout.resume();
  await untilReady(child);
  return {
    url,
    pid: child.pid as number,
    readyMs: performance.now() - startMs,
    async [Symbol.asyncDispose](): Promise<void> {
      kill();
      await closed;
    },
  };
}

export async function serveKeelmq(dir: string): Promise<Server> {
  if (!built) run(scriptCommand("bun", "scripts/build.ts"));
  built = true;
  const port = String(await freePort());
  const url = `http://127.0.0.1:${port}`;
  return start([EXECUTABLE, "serve", "--dir", dir, "--port", port], url, (child) => untilHealthy(url, child));
}

/** It flushes before each answer, and neither snapshots nor rewrites its log meanwhile. */
export async function serveRedis(dir: string): Promise<Server> {
  const port = String(await freePort());
  const settings = {
    bind: "127.0.0.1",
    port,
    dir,
    save: "",
    appendonly: "yes",
    appendfsync: "always",
    "auto-aof-rewrite-percentage": "0",
  };
  const flags = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, value]);
  const untilReady = (child: ChildProcess): Promise<void> =>
    new Promise((resolve, reject) => {
      let output = "";
      child.stdout?.on("data", (chunk) => {
        output += chunk;
        if (output.includes("Ready to accept connections")) resolve();
      });
      child.on("close", () => reject(new Error(`It ended with:\n${output}`)));
    });
  return start(["redis-server", ...flags], `redis://127.0.0.1:${port}`, untilReady).catch(
    (cause: unknown) => {
      throw new Error("The jobs row needs redis-server on the PATH; try `apt-get install redis-server`", {
        cause,
      });
    },
  );
}
