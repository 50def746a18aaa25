import type { Command } from "commander";
import * as v from "valibot";
import type { BatchOptions, Keelmq, SendOptions, Sent } from "../../api/types.ts";
import { BrokerError, hasCode, messageOf } from "../../runtime/errors.ts";
import { duration, type SettingTable, toggle } from "../../runtime/settings.ts";
import { parseTime } from "../../runtime/units.ts";
import { connectTo } from "../connection.ts";
import { chunksOf, type Line, linesOf } from "../lines.ts";
import { MESSAGE_FLAGS, messageOptionsOf, wholeInput } from "../message-flags.ts";
import { misuse } from "../misuse.ts";
import { showProgress } from "../progress.ts";
import { addSettings, CLIENT_SETTINGS } from "../settings.ts";
import { ClosedPipe, counted, examples, formatTime, print, warn } from "../terminal.ts";

const BATCH_LINES = 2000;

const SETTINGS = {
  lines: {
    schema: v.string(),
    placeholder: "FILE",
    help: "send each line of FILE, or of standard input with -",
  },
  ...MESSAGE_FLAGS,
  delay: { schema: duration(), placeholder: "DURATION", help: "deliver this much later" },
  at: { schema: v.string(), placeholder: "TIME", help: "deliver at this time" },
  idempotencyKey: {
    schema: v.pipe(v.string(), v.nonEmpty("it is empty; give a value")),
    placeholder: "KEY",
    help: "a repeat with this key stores nothing; with --lines, each line's key is KEY:NUMBER",
  },
  mustExist: { schema: toggle(), help: "fail if the topic is missing, rather than make it" },
  json: { schema: toggle(), default: false, help: "print a JSON line for each message stored" },
  ...CLIENT_SETTINGS,
} as const satisfies SettingTable;

export function addSend(program: Command): void {
  const command = program
    .command("send")
    .description("send one message, or one for each line of a file")
    .argument("<TOPIC>", "made by its first send")
    .argument("[BODY]", "the default is all of standard input")
    .addHelpText(
      "after",
      examples(
        "keelmq send orders '{\"total\":42}' --key o-7 --tag paid",
        "keelmq send images --content-type image/png < logo.png",
        "keelmq send reminders hello --delay 5m --idempotency-key user-7",
        "keelmq send emails reset --priority 9",
        "keelmq send logs --lines access.log",
      ),
    );
  const settings = addSettings(command, SETTINGS);
  command.action(async (topic: string, body: string | undefined) => {
    const flags = settings();
    const { url, token, json, lines, delay, at, idempotencyKey } = flags;
    const options = {
      ...messageOptionsOf(flags),
      delay,
      idempotencyKey,
      at: at === undefined ? undefined : parseTime(at, "--at"),
    };
    const mq = connectTo({ url, token });
    // An older broker refuses the option, even if it is false.
    const batchOptions = flags.mustExist ? { mustExist: true } : undefined;
    if (lines === undefined) {
      const content = body ?? (await wholeInput());
      const [sent] = batchOptions
        ? await mq.sendEach(topic, [{ ...options, body: content }], batchOptions)
        : [await mq.send(topic, content, options)];
      if (sent instanceof BrokerError) throw sent;
      return print([json ? JSON.stringify(sent) : describe(sent as Sent)]);
    }
    if (body !== undefined) throw misuse("Both a BODY and --lines are given", "give one of them");
    return new LineSender(mq, topic, options, batchOptions, json).sendAll(lines);
  });
}

function describe({ id, topic, queue, offset, dueAt }: Sent): string {
  const position =
    offset === undefined && dueAt !== undefined ? `due at ${formatTime(dueAt)}` : `offset ${offset}`;
  return `Sent ${id} to ${topic}, queue ${queue}, ${position}`;
}

/** Sends lines in order, as they arrive, so that a slow pipe is not held back to fill a batch. */
class LineSender {
  readonly #mq: Keelmq;
  readonly #topic: string;
  readonly #options: SendOptions;
  readonly #batchOptions: BatchOptions | undefined;
  readonly #json: boolean;
  #batchLines = BATCH_LINES;
  #sentCount = 0;
  #lastSentLine = 0;

  constructor(
    mq: Keelmq,
    topic: string,
    options: SendOptions,
    batchOptions: BatchOptions | undefined,
    json: boolean,
  ) {
    this.#mq = mq;
    this.#topic = topic;
    this.#options = options;
    this.#batchOptions = batchOptions;
    this.#json = json;
  }

  async sendAll(file: string): Promise<void> {
    try {
      for await (const lines of linesOf(chunksOf(file))) await this.#send(lines);
    } catch (error) {
      if (this.#sentCount > 0) warn(`Lines 1 to ${this.#lastSentLine} were sent before this failure`);
      throw error;
    }
    if (!this.#json) await print([`Sent ${counted(this.#sentCount, "message")} to ${this.#topic}`]);
  }

  async #send(lines: readonly Line[]): Promise<void> {
    for (let start = 0; start < lines.length; ) {
      const batch = lines.slice(start, start + this.#batchLines);
      const results = await this.#tryBatch(batch);
      if (!results) continue;
      start += batch.length;
      this.#sentCount += batch.length;
      this.#lastSentLine = (batch.at(-1) as Line).number;
      showProgress(`Sent ${counted(this.#sentCount, "message")}`);
      if (this.#json) await print(results.map((sent) => JSON.stringify(sent))).catch(unlessClosedPipe);
    }
  }

  /** A batch must also fit the broker's segments, whose size only a refusal tells. */
  async #tryBatch(batch: readonly Line[]): Promise<Sent[] | undefined> {
    try {
      const key = this.#options.idempotencyKey;
      const messages = batch.map(({ number, bytes }) => ({
        ...this.#options,
        idempotencyKey: key && `${key}:${number}`,
        body: bytes,
      }));
      return await this.#mq.sendBatch(this.#topic, messages, this.#batchOptions);
    } catch (error) {
      if (!hasCode(error, "too_large")) throw error;
      if (batch.length === 1) {
        throw new BrokerError("too_large", { problem: `Line ${batch[0]?.number}: ${messageOf(error)}` });
      }
      this.#batchLines = Math.ceil(batch.length / 2);
      return undefined;
    }
  }
}

/** The remaining lines are still sent when nobody reads the output any more. */
function unlessClosedPipe(error: unknown): void {
  if (!(error instanceof ClosedPipe)) throw error;
}
