import { once } from "node:events";
import process from "node:process";
import type { Command } from "commander";
import * as v from "valibot";
import type { Delivery, GroupOptions, Keelmq, Worker } from "../../api/types.ts";
import { sleep, systemClock } from "../../runtime/clock.ts";
import { deferred } from "../../runtime/deferred.ts";
import { BrokerError, messageOf } from "../../runtime/errors.ts";
import { filled, type SettingTable, wholeNumber } from "../../runtime/settings.ts";
import type { Duration } from "../../runtime/units.ts";
import { addClientCommand, type ClientCall, findTopic } from "../connection.ts";
import { GROUP_FLAGS, groupOptionsOf } from "../group-settings.ts";
import { messageLine } from "../messages.ts";
import { misuse } from "../misuse.ts";
import { stopSignals } from "../signals.ts";
import { ClosedPipe, print, warn } from "../terminal.ts";

const PRINTED_AT_ONCE = 500;
const LAG_POLL_MS = 100;
const IDLE_POLLS_BEFORE_A_NOTE = 15;
const AFTER_A_SIGNAL = "10s";
/** Lets a receive that is under way arrive, so that its messages are handed back too. */
const AFTER_A_FAILURE = "250ms";
const AS_LONG_AS_IT_TAKES = "20d";

const SETTINGS = {
  exec: {
    schema: v.pipe(v.string(), v.trim(), v.nonEmpty("it is empty; give a shell command")),
    placeholder: "COMMAND",
    help: "run a shell command with each body as its input: exit 0 acknowledges, any other retries",
  },
  concurrency: {
    schema: wholeNumber(1, 1000),
    placeholder: "N",
    help: "how many commands may run at once (1)",
  },
  limit: { schema: wholeNumber(1), placeholder: "N", help: "end after this many deliveries" },
  name: { schema: filled, placeholder: "NAME", help: "what keelmq workers calls this one (HOST:PROCESS:1)" },
  ...GROUP_FLAGS,
} as const satisfies SettingTable;

type Settings = ClientCall<typeof SETTINGS>["settings"];

export function addConsume(program: Command): void {
  const command: Command = addClientCommand(program, {
    usage: "consume <TOPIC> <GROUP>",
    description: "print a group's messages, or run a command on each, and acknowledge them",
    examples: [
      "keelmq consume orders billing",
      "keelmq consume orders export --no-follow --json > orders.jsonl",
      "keelmq consume orders billing --exec ./charge.sh --concurrency 4 --max-attempts 5",
      "keelmq consume emails send --exec ./send.sh --timeout 30s --rate 10/1s",
    ],
    settings: SETTINGS,
    async run({ mq, settings }, topic: string, group: string) {
      const { exec, concurrency, json } = settings;
      if (exec === undefined && concurrency) throw misuse("--concurrency counts commands", "add --exec");
      if (exec !== undefined && json)
        throw misuse("With --exec, the output is the command's", "leave out --json");
      const options = groupOptionsOf(settings);
      // A worker would wait for a broker that is not there, and the URL may simply be wrong.
      const isNew = !(await findTopic(mq, topic));
      await mq.putGroup(topic, group, options);
      if (isNew) warn(`There was no topic ${topic}, so it has been made, empty`);
      await using jobs =
        exec === undefined ? undefined : new (await import("../shell-jobs.ts")).ShellJobs(exec);
      const work: Work = jobs ? (message, signal) => jobs.run(message, signal) : printer(json);
      await new Consumer(mq, topic, group, settings).run(work, options, command.opts().follow);
    },
  }).option("--no-follow", "end once the group has nothing left to settle");
}

type Work = (message: Delivery, signal: AbortSignal) => Promise<void>;

function printer(json: boolean): Work {
  return (message) => print([json ? JSON.stringify(message) : messageLine(message)]);
}

/** A worker, and the reasons to stop it: a limit, an empty group, a signal, a refusal or a failed output. */
class Consumer {
  readonly #mq: Keelmq;
  readonly #topic: string;
  readonly #group: string;
  readonly #settings: Settings;
  readonly #stopped = deferred<void>();
  #worker: Worker | undefined;
  #isStopping = false;
  #delivered = 0;
  #running = 0;
  #idlePolls = 0;
  #failure: unknown;
  #lastTrouble = "";

  constructor(mq: Keelmq, topic: string, group: string, settings: Settings) {
    this.#mq = mq;
    this.#topic = topic;
    this.#group = group;
    this.#settings = settings;
  }

  async run(work: Work, options: GroupOptions, follow: boolean): Promise<void> {
    const { exec, concurrency = exec ? 1 : PRINTED_AT_ONCE, limit = concurrency } = this.#settings;
    this.#worker = this.#mq.consume(
      this.#topic,
      this.#group,
      (message, { signal }) => this.#handle(work, message, signal),
      {
        ...options,
        name: this.#settings.name,
        concurrency: Math.min(concurrency, limit),
        onError: (error, message) => this.#report(error, message),
      },
    );
    this.#worker.ended.catch((error: unknown) => this.#fail(error));
    let signals = 0;
    for (const name of stopSignals()) {
      process.on(name, () => this.#stop(signals++ > 0 ? 0 : AFTER_A_SIGNAL));
    }
    if (!follow) this.#stopWhenSettled().catch((error: unknown) => this.#fail(error));
    await this.#stopped.promise;
    if (this.#failure) throw this.#failure;
  }

  async #handle(work: Work, message: Delivery, signal: AbortSignal): Promise<void> {
    if (++this.#delivered === this.#settings.limit) this.#stop(AS_LONG_AS_IT_TAKES);
    this.#running++;
    this.#idlePolls = 0;
    try {
      await work(message, signal);
    } catch (error) {
      if (this.#settings.exec) {
        if (!(error instanceof ClosedPipe)) throw error;
        this.#warnOnce("Nothing reads the output any more, so the worker stops and hands its jobs back");
      }
      // The output failed, not the message. An aborted job is handed back with no attempt counted.
      this.#fail(error);
      if (!signal.aborted) await once(signal, "abort");
    } finally {
      this.#running--;
    }
  }

  async #stopWhenSettled(): Promise<void> {
    while (!this.#isStopping) {
      const { lag, leased, retrying, paused } = await this.#mq.group(this.#topic, this.#group);
      if (lag === 0) return this.#stop(AFTER_A_SIGNAL);
      if (paused) this.#warnOnce(`${this.#group} is paused. Waiting for keelmq resume`);
      else if (this.#running === 0 && ++this.#idlePolls === IDLE_POLLS_BEFORE_A_NOTE)
        this.#warnOnce(`Waiting for ${leased} leased to other receivers and ${retrying} to be retried`);
      await sleep(systemClock, LAG_POLL_MS);
    }
  }

  #report(error: unknown, message: Delivery | undefined): void {
    if (message) warn(`${message.id} failed on attempt ${message.attempt}: ${messageOf(error)}`);
    else if (error instanceof BrokerError && error.status < 404 && error.code !== "unauthorized")
      this.#fail(error);
    else this.#warnOnce(messageOf(error));
  }

  #warnOnce(trouble: string): void {
    if (trouble !== this.#lastTrouble) warn(trouble);
    this.#lastTrouble = trouble;
  }

  #fail(error: unknown): void {
    if (this.#failure) return;
    this.#failure = error;
    this.#stop(AFTER_A_FAILURE);
  }

  #stop(timeout: Duration): void {
    this.#isStopping = true;
    this.#worker?.stop({ timeout }).then(this.#stopped.resolve);
  }
}
