import type { Command } from "commander";
import * as v from "valibot";
import { LIMITS } from "../../api/limits.ts";
import type { Keelmq, Page, QueueInfo, ReadOptions } from "../../api/types.ts";
import { sleep, systemClock } from "../../runtime/clock.ts";
import { BrokerError, hasCode } from "../../runtime/errors.ts";
import { type Parsed, type SettingTable, toggle, wholeNumber } from "../../runtime/settings.ts";
import { parseTime } from "../../runtime/units.ts";
import { connectTo } from "../connection.ts";
import { messageLine } from "../messages.ts";
import { addSettings, CLIENT_SETTINGS } from "../settings.ts";
import { examples, print, warn } from "../terminal.ts";

const RECENT_MESSAGES = 10;
const PAUSE_MS = 200;
/** Also how late a queue that was added meanwhile is noticed. */
const POLL_MS = 2000;

const SETTINGS = {
  from: {
    schema: v.string(),
    placeholder: "earliest|latest|TIME",
    help: `where to start; the default is the last ${RECENT_MESSAGES} messages of each queue`,
  },
  offset: { schema: wholeNumber(0), placeholder: "N", help: "start at this offset, in place of --from" },
  queue: { schema: wholeNumber(0), placeholder: "N", help: "read this queue alone" },
  tag: { schema: v.string(), placeholder: "TAG", help: "show only messages with this tag" },
  limit: { schema: wholeNumber(1), placeholder: "N", help: "end after this many messages" },
  json: { schema: toggle(), default: false, help: "print each message as a JSON line" },
  ...CLIENT_SETTINGS,
} as const satisfies SettingTable;

type Settings = Parsed<typeof SETTINGS> & { readonly follow: boolean };
type Position = Pick<ReadOptions, "offset" | "since">;

export function addTail(program: Command): void {
  const command = program
    .command("tail")
    .description("print a topic's messages, and new ones as they come")
    .argument("<TOPIC>")
    .option("--no-follow", "end at the newest message")
    .addHelpText(
      "after",
      examples(
        "keelmq tail orders",
        "keelmq tail orders --from earliest --no-follow --json",
        "keelmq tail orders --from 2030-01-31T09:00:00Z --tag paid",
      ),
    );
  const settings = addSettings(command, SETTINGS);
  command.action((topic: string, { follow }: { follow: boolean }) => {
    const given = { ...settings(), follow };
    return new Tail(connectTo(given), topic, given).run();
  });
}

/** Undefined if the settings name no start. */
function startOf({ from, offset }: Settings): ((queue: QueueInfo) => Position) | undefined {
  if (offset !== undefined && from !== undefined) {
    throw new BrokerError("invalid_request", {
      problem: "Both --from and --offset are given",
      remedy: "give one of them",
    });
  }
  if (offset !== undefined) return () => ({ offset });
  if (from === undefined) return undefined;
  if (from.toLowerCase() === "earliest") return () => ({});
  if (from.toLowerCase() === "latest") return ({ maxOffset }) => ({ offset: maxOffset });
  const since = parseTime(from, "--from");
  return () => ({ since });
}

class Tail {
  readonly #mq: Keelmq;
  readonly #topic: string;
  readonly #settings: Settings;
  readonly #positions = new Map<number, Position>();
  readonly #begun = new Set<number>();
  #remaining: number;

  constructor(mq: Keelmq, topic: string, settings: Settings) {
    this.#mq = mq;
    this.#topic = topic;
    this.#settings = settings;
    this.#remaining = settings.limit ?? Number.POSITIVE_INFINITY;
  }

  async run(): Promise<void> {
    const start = startOf(this.#settings);
    const queues = await this.#queues();
    for (const queue of queues)
      this.#positions.set(queue.queue, start?.(queue) ?? { offset: await this.#recentOffset(queue) });
    await this.#catchUp(queues);
    let warned = false;
    while (this.#settings.follow && this.#remaining > 0) {
      try {
        await this.#followOnce();
        warned = false;
      } catch (error) {
        if (!(error instanceof BrokerError && error.retryable)) throw error;
        if (!warned) warn(`${error.message}. Trying again`);
        warned = true;
        await sleep(systemClock, PAUSE_MS);
      }
    }
  }

  /** Where a queue's last few messages start. Its offsets can have gaps, so it may take a search to tell. */
  async #recentOffset({ queue, minOffset, maxOffset }: QueueInfo): Promise<number> {
    let [low, high] = [minOffset, maxOffset - RECENT_MESSAGES];
    for (let tried = high; low < high; tried = Math.ceil((low + high) / 2)) {
      if (await this.#hasRecentFrom(queue, tried, maxOffset)) low = tried;
      else high = tried - 1;
    }
    return low;
  }

  /** Whether enough messages lie between two offsets. Also true if the first has expired, so that a search goes up. */
  async #hasRecentFrom(queue: number, from: number, end: number): Promise<boolean> {
    let missing = RECENT_MESSAGES;
    try {
      for (let offset = from; offset < end && missing > 0; ) {
        const page = await this.#mq.read(this.#topic, { queue, offset, limit: missing });
        missing -= page.messages.filter((message) => message.offset < end).length;
        offset = page.nextOffset;
      }
    } catch (error) {
      if (hasCode(error, "offset_expired")) return true;
      throw error;
    }
    return missing === 0;
  }

  /** One queue is long-polled. Of many, one request asks which have grown, so as not to hold one each. */
  async #followOnce(): Promise<void> {
    const queues = await this.#queues();
    const [first] = queues;
    if (first && queues.length === 1) {
      await this.#printPage(first.queue, POLL_MS);
    } else {
      await this.#catchUp(queues);
      if (this.#remaining > 0) await sleep(systemClock, PAUSE_MS);
    }
  }

  async #queues(): Promise<QueueInfo[]> {
    const { queues } = await this.#mq.topic(this.#topic);
    const wanted = queues.filter(({ queue }) => queue === (this.#settings.queue ?? queue));
    if (wanted.length > 0) return wanted;
    throw new BrokerError("queue_not_found", {
      problem: `The topic ${this.#topic} has no queue ${this.#settings.queue}`,
      remedy: `give --queue from 0 to ${queues.length - 1}`,
    });
  }

  async #catchUp(queues: readonly QueueInfo[]): Promise<void> {
    for (const { queue, maxOffset } of queues) {
      let behind = this.#positions.get(queue)?.offset !== maxOffset;
      while (behind && this.#remaining > 0) behind = (await this.#printPage(queue)) < maxOffset;
    }
  }

  /** Returns the offset that the next page starts at. */
  async #printPage(queue: number, wait?: number): Promise<number> {
    const { tag, json } = this.#settings;
    const limit = Math.min(this.#remaining, LIMITS.pageMessages);
    const options = { ...this.#positions.get(queue), queue, tag, limit, wait };
    const { messages, nextOffset } = await this.#read(options);
    this.#positions.set(queue, { offset: nextOffset });
    this.#remaining -= messages.length;
    await print(messages.map((message) => (json ? JSON.stringify(message) : messageLine(message))));
    return nextOffset;
  }

  /** A purge, or a work queue's groups, can take messages before they are printed. A wrong `--offset` still fails. */
  async #read(options: ReadOptions & { readonly queue: number }): Promise<Page> {
    const { queue, offset } = options;
    const isAsGiven = this.#settings.offset !== undefined && !this.#begun.has(queue);
    const page = await this.#mq.read(this.#topic, options).catch((error: unknown) => {
      if (isAsGiven || !hasCode(error, "offset_expired")) throw error;
      warn(`Queue ${queue} no longer has offset ${offset}. Going on from the oldest that is left`);
      return this.#mq.read(this.#topic, { ...options, offset: undefined });
    });
    this.#begun.add(queue);
    return page;
  }
}
