import { type ChildProcessByStdio, spawn } from "node:child_process";
import type { Readable, Writable } from "node:stream";

/** Reads `add GROUP` and `drop GROUP` until its input ends, and confirms each `add` with one byte. */
const SCRIPT = `
trap '' PIPE
while read -r change group; do
  case $change in
    add) groups="$groups $group "; echo ;;
    drop) groups="\${groups%% $group *}\${groups#* $group }" ;;
  esac
done
for group in $groups; do kill -s KILL -- "-$group"; done`;

/** A shell that kills the process groups it was given when this process ends, even by SIGKILL. */
export class Watchdog implements AsyncDisposable {
  readonly process: ChildProcessByStdio<Writable, Readable, null> = spawn("/bin/sh", ["-c", SCRIPT], {
    detached: true,
    stdio: ["pipe", "pipe", "ignore"],
  });
  readonly #unconfirmed: (() => void)[] = [];
  readonly #ended = Promise.withResolvers<void>();
  #isRunning = true;

  constructor() {
    const confirm = (count: number): void => {
      for (const onAdded of this.#unconfirmed.splice(0, count)) onAdded();
    };
    // If someone kills the shell, jobs go on unwatched.
    const end = (): void => {
      this.#isRunning = false;
      confirm(this.#unconfirmed.length);
      this.#ended.resolve();
    };
    this.process.on("exit", end).on("error", end);
    this.process.stdin.on("error", () => {});
    this.process.stdout.on("data", (bytes: Uint8Array) => confirm(bytes.length));
  }

  /** `onAdded` waits for the shell's answer: only that proves that the line has left this process. */
  add(group: number, onAdded: () => void): void {
    if (this.#isRunning) {
      this.#unconfirmed.push(onAdded);
      this.process.stdin.write(`add ${group}\n`);
    } else onAdded();
  }

  drop(group: number): void {
    if (this.#isRunning) this.process.stdin.write(`drop ${group}\n`);
  }

  [Symbol.asyncDispose](): Promise<void> {
    this.process.stdin.end();
    return this.#ended.promise;
  }
}
