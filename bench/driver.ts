import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import process from "node:process";
import { createInterface } from "node:readline";
import { type Command, ROOT } from "../scripts/project.ts";
import { contenderEnvironment, end } from "./profile.ts";

const KEPT_ERRORS = 4000;

/** A contender's process. It prints a line when ready, then answers each line with a number. */
export class Driver implements AsyncDisposable {
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #lines: AsyncIterator<string>;
  readonly #closed: Promise<unknown>;
  #errors = "";

  private constructor([program, ...args]: Command) {
    this.#child = spawn(program, args, { cwd: ROOT, env: contenderEnvironment() });
    // A paused process would not notice that its input has closed.
    const kill = (): void => void this.#child.kill("SIGKILL");
    process.on("exit", kill);
    this.#closed = once(this.#child, "close").then(() => process.off("exit", kill));
    this.#lines = createInterface({ input: this.#child.stdout })[Symbol.asyncIterator]();
    this.#child.stderr.on("data", (chunk) => {
      this.#errors = (this.#errors + chunk).slice(-KEPT_ERRORS);
    });
  }

  static async start(command: Command): Promise<Driver> {
    const driver = new Driver(command);
    await driver.#answer();
    return driver;
  }

  get pid(): number {
    return this.#child.pid as number;
  }

  ask(command: string, count: number = 0): Promise<number> {
    this.#child.stdin.write(`${command} ${count}\n`);
    return this.#answer();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    end(this.#child, () => this.#child.stdin.end());
    await this.#closed;
  }

  async #answer(): Promise<number> {
    const { value } = await this.#lines.next();
    if (Number.isFinite(Number(value))) return Number(value);
    await this[Symbol.asyncDispose]();
    throw new Error(`${this.#child.spawnfile} answered ${value ?? "nothing"}\n${this.#errors}`);
  }
}
