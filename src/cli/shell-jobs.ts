import { Buffer } from "node:buffer";
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { fstatSync, write } from "node:fs";
import { constants } from "node:os";
import process from "node:process";
import { endedChild, reap } from "../../ffi/libc.ts";
import { LIMITS } from "../api/limits.ts";
import type { Delivery } from "../api/types.ts";
import { sleep, systemClock } from "../runtime/clock.ts";
import { hasCode } from "../runtime/errors.ts";
import { ClosedPipe } from "./terminal.ts";
import { Watchdog } from "./watchdog.ts";

/** Leaves room in the stored error for the exit code. */
const KEPT_CHARACTERS = LIMITS.errorLength - 100;
const KILL_AFTER_MS = 2000;
const END_POLL_MS = 20;
const REAP_EVERY_MS = 100;
/** How long the rest of standard error may take after the command has ended. A background child can hold it open. */
const LAST_WORDS_MS = 250;
const STDOUT = 1;

/** Holds a job back until its input's first line, which is sent once the watchdog knows of it. */
const GATE = 'read -r _ && exec /bin/sh -c "$0"';

/** Runs a shell command on each message, and sees to it that no job outlives this process. */
export class ShellJobs implements AsyncDisposable {
  readonly #command: string;
  /** The children for which the runtime waits. */
  readonly #children = new Set<number | undefined>();
  /** Of the aborted jobs whose processes are being ended. */
  readonly #endings = new Set<Promise<void>>();
  readonly #disposed = new AbortController();
  readonly #watchdog = new Watchdog();

  constructor(command: string) {
    this.#command = command;
    this.#track(this.#watchdog.process);
    // After a hang-up the terminal is gone, and the jobs still get their time to finish.
    process.stderr.on("error", ignore);
    if (process.pid === 1) void this.#reapOrphans();
  }

  /**
   * Throws the end of the command's standard error if it fails. The message reaches it as input and variables,
   * never as part of the command. Throws `ClosedPipe` if it failed because this process's output is gone.
   */
  async run(message: Delivery, signal: AbortSignal): Promise<void> {
    const child = spawn("/bin/sh", ["-c", GATE, this.#command], {
      // In a process group of its own, it finishes despite Ctrl-C, and an abort reaches all that it started.
      detached: true,
      stdio: ["pipe", "inherit", "pipe"],
      env: {
        ...process.env,
        MESSAGE_ID: message.id,
        MESSAGE_TOPIC: message.topic,
        MESSAGE_ATTEMPT: String(message.attempt),
      },
    });
    this.#track(child);
    const start = (): void => void child.stdin.end(Buffer.concat([Buffer.from("\n"), message.body]));
    // A spawn that failed has no id, and its error comes below.
    using _ = child.pid === undefined ? undefined : this.#watch(child.pid, signal, start);
    let lastWords = "";
    child.stderr.setEncoding("utf8").on("data", (text: string) => {
      process.stderr.write(text);
      lastWords = (lastWords + text).slice(-KEPT_CHARACTERS);
    });
    // A command is free not to read its input.
    child.stdin.on("error", ignore);
    const closed = new AbortController();
    child.once("close", () => closed.abort());
    const [code, killedBy] = await once(child, "exit");
    await sleep(systemClock, LAST_WORDS_MS, closed.signal);
    if (code === 0) return;
    const metBrokenPipe =
      killedBy === "SIGPIPE" ||
      code === 128 + constants.signals.SIGPIPE ||
      /broken ?pipe|EPIPE/i.test(lastWords);
    if (metBrokenPipe && (await isOutputGone())) throw new ClosedPipe();
    const ending = killedBy ? `Killed by ${killedBy}` : `Exit code ${code}`;
    throw new Error(lastWords.trim() ? `${ending}: ${lastWords.trim()}` : ending);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all(this.#endings);
    await this.#watchdog[Symbol.asyncDispose]();
    this.#disposed.abort();
  }

  #track(child: ChildProcess): void {
    this.#children.add(child.pid);
    child.once("exit", () => this.#children.delete(child.pid));
  }

  /** Until it is disposed, the group ends with an abort, or with this process. */
  #watch(group: number, signal: AbortSignal, onWatched: () => void): Disposable {
    const watchdog = this.#watchdog;
    const end = (): void => {
      const ending = endGroup(group).finally(() => {
        watchdog.drop(group);
        this.#endings.delete(ending);
      });
      this.#endings.add(ending);
    };
    watchdog.add(group, onWatched);
    signal.addEventListener("abort", end);
    return {
      [Symbol.dispose](): void {
        signal.removeEventListener("abort", end);
        if (!signal.aborted) watchdog.drop(group);
      },
    };
  }

  /** PID 1 inherits every process whose parent has ended, and each stays a zombie until it is waited for. */
  async #reapOrphans(): Promise<void> {
    const { signal } = this.#disposed;
    while (!signal.aborted) {
      const pid = endedChild();
      // To take one of the runtime's own children would lose its exit code.
      if (pid === undefined || this.#children.has(pid)) await sleep(systemClock, REAP_EVERY_MS, signal);
      else reap(pid);
    }
  }
}

/** The broken pipe may have been one of the command's own. Only a write tells, so this writes an empty line. */
async function isOutputGone(): Promise<boolean> {
  const output = fstatSync(STDOUT);
  if (!output.isFIFO() && !output.isSocket()) return false;
  return new Promise((resolve) =>
    write(STDOUT, "\n", (error) => resolve(hasCode(error, "EPIPE", "ECONNRESET"))),
  );
}

function ignore(): void {}

/** Watches the whole group, since the shell may obey SIGTERM where a program that it started does not. */
async function endGroup(group: number): Promise<void> {
  const killAtMs = systemClock.elapsed() + KILL_AFTER_MS;
  for (let isAlive = signalGroup(group, "SIGTERM"); isAlive; isAlive = signalGroup(group, 0)) {
    if (systemClock.elapsed() >= killAtMs) return void signalGroup(group, "SIGKILL");
    await sleep(systemClock, END_POLL_MS);
  }
}

/** False if no process is left that could be signalled. Signal 0 only asks. */
function signalGroup(group: number, signal: NodeJS.Signals | 0): boolean {
  try {
    process.kill(-group, signal);
    return true;
  } catch (error) {
    if (hasCode(error, "ESRCH", "EPERM")) return false;
    throw error;
  }
}
