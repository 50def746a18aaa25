import { spawn } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";
import { createApp } from "../../src/http/app.ts";
import { open } from "../../src/index.ts";
import { listen } from "../../src/transport/listen.ts";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
export const EXECUTABLE = join(ROOT, "dist/keelmq");
export const ON_DENO = [join(ROOT, "node_modules/.bin/deno"), "run", "-A", join(ROOT, "src/cli/main.ts")];
/** For tests that start processes, which a busy machine can hold up. */
export const PATIENT = { timeout: 120_000 };

export function scratchDir() {
  const path = mkdtempSync(join(tmpdir(), "keelmq-"));
  return { path, [Symbol.dispose]: () => rmSync(path, { recursive: true, force: true }) };
}

/** A broker on a new store, in this process. */
export async function startBroker(options = {}) {
  const dir = scratchDir();
  const mq = await open(dir.path, options);
  return {
    mq,
    async [Symbol.asyncDispose]() {
      await mq.close();
      dir[Symbol.dispose]();
    },
  };
}

/** Puts a broker behind a real socket. Disposing leaves the broker open. */
export function listenFor(mq, app = {}) {
  const draining = new AbortController();
  const listener = listen(createApp(mq, { ...app, draining: draining.signal }), {
    host: "127.0.0.1",
    port: 0,
  });
  return {
    url: listener.url,
    async [Symbol.asyncDispose]() {
      draining.abort();
      await listener.stop(200);
    },
  };
}

/** A broker on a new store, behind a real socket. `wrap` can stand between the routes and the broker. */
export async function startServer({ broker: brokerOptions = {}, app = {}, wrap = (mq) => mq } = {}) {
  const broker = await startBroker(brokerOptions);
  const listener = listenFor(wrap(broker.mq), app);
  return {
    mq: broker.mq,
    url: listener.url,
    async [Symbol.asyncDispose]() {
      await listener[Symbol.asyncDispose]();
      await broker[Symbol.asyncDispose]();
    },
  };
}

/** Starts the command line, by default the compiled one. Disposing kills it. */
export function launch(args, { command = [EXECUTABLE], env = {}, cwd = undefined } = {}) {
  const [program, ...leading] = command;
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("KEELMQ_"));
  const child = spawn(program, [...leading, ...args], {
    cwd,
    env: { ...Object.fromEntries(inherited), ...env },
  });
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"]) {
    child[name].setEncoding("utf8").on("data", (text) => {
      output[name] += text;
    });
  }
  child.stdin.on("error", () => {}); // A command may refuse its input before reading all of it.
  let hasEnded = false;
  const ended = new Promise((resolve, reject) => {
    child.on("error", reject).on("close", (code, signal) => {
      hasEnded = true;
      resolve({ code, signal, ...output });
    });
  });
  return {
    child,
    ended,
    output,
    /** After `child.kill`, Deno reports death by that signal, whatever the exit code really was. */
    signal: (name) => process.kill(child.pid, name),
    /** Resolves to the match, once standard output has one. */
    printed: (pattern) =>
      until(() => {
        const match = pattern.exec(output.stdout);
        if (!match && hasEnded) throw new Error(`It ended without printing ${pattern}: ${output.stderr}`);
        return match;
      }),
    async [Symbol.asyncDispose]() {
      if (!hasEnded) child.kill("SIGKILL");
      await ended;
    },
  };
}

/** Runs a command to its end. */
export function runCommand(args, { input = "", ...options } = {}) {
  const { child, ended } = launch(args, options);
  child.stdin.end(input);
  return ended;
}

/** Starts `serve` on a free port, and resolves once it listens. */
export async function serve(args, options = {}) {
  const server = launch(["serve", "--port", "0", ...args], options);
  const [url] = await server.printed(/http:\S+(?=\n)/);
  return { ...server, url };
}

export async function until(condition) {
  const deadline = Date.now() + 30_000;
  while (Date.now() < deadline) {
    const value = await condition();
    if (value) return value;
    await new Promise((resolve) => setTimeout(resolve, 5));
  }
  throw new Error(`Gave up waiting for ${condition}`);
}
