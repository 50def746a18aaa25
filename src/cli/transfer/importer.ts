import { invalid } from "../../api/arguments.ts";
import { LIMITS } from "../../api/limits.ts";
import { isRepeat } from "../../api/repeats.ts";
import type { BatchMessage, Keelmq } from "../../api/types.ts";
import { BrokerError, hasCode } from "../../runtime/errors.ts";
import { findTopic } from "../connection.ts";
import type { Line } from "../lines.ts";
import { showProgress } from "../progress.ts";
import { counted, warn } from "../terminal.ts";
import { type Destination, type Imported, type ImportedTopic, parseLine } from "./line-format.ts";

const BATCH_LINES = 2000;
/** Refusals that one message of a batch can cause. */
const OWN_FAULTS = ["invalid_request", "too_large", "queue_not_found", "idempotency_conflict"];

type Numbered = Imported & { readonly number: number };

/** Stores lines in their order, one atomic batch at a time. So what has been stored is always the input's start. */
export class Importer {
  readonly totals = { imported: 0, repeats: 0 };
  readonly #mq: Keelmq;
  readonly #into: string | undefined;
  /** By topic. Undefined if it is not known. */
  readonly #queueCounts = new Map<string, number | undefined>();
  readonly #merged = new Set<string>();
  #nextLine: number;
  #linesRead = 0;
  /** The last line of a batch that may or may not have been stored. */
  #inDoubtUpTo: number | undefined;
  #batchLines = BATCH_LINES;

  constructor(mq: Keelmq, into: string | undefined, firstLine: number) {
    this.#mq = mq;
    this.#into = into;
    this.#nextLine = firstLine;
  }

  get hasBegun(): boolean {
    return this.#nextLine > 1 || this.#inDoubtUpTo !== undefined;
  }

  /** What to tell the user if the import ends now. */
  get howToResume(): string {
    const next = this.#nextLine;
    const doubt =
      this.#inDoubtUpTo === undefined
        ? ""
        : ` Lines ${next} to ${this.#inDoubtUpTo} may be too, and those with an id will not be stored twice.`;
    return `Every line before line ${next} is stored.${doubt} Go on with --from-line ${next}`;
  }

  async add(lines: readonly Line[]): Promise<void> {
    let run: Numbered[] = [];
    for (const { number, bytes } of lines) {
      this.#linesRead = number;
      if (number < this.#nextLine) continue;
      let line: Imported | ImportedTopic | undefined;
      try {
        line = parseLine(bytes, this.#into);
      } catch (error) {
        await this.#store(run);
        throw atLine(number, error);
      }
      if (!line) continue;
      if (line.topic !== run[0]?.topic || "settings" in line) {
        await this.#store(run);
        run = [];
      }
      if ("settings" in line) {
        await this.#addSettings(line).catch((error: unknown) => Promise.reject(atLine(number, error)));
        this.#nextLine = number + 1;
      } else run.push({ ...line, number });
    }
    await this.#store(run);
  }

  /** Call it at the input's end. The line after the last is where a finished import would go on. */
  checkFirstLineReached(): void {
    if (this.#nextLine <= this.#linesRead + 1) return;
    throw invalid(
      `--from-line is ${this.#nextLine}, and the input has only ${counted(this.#linesRead, "line")}`,
      "check the number and the file",
    );
  }

  /** A topic that exists keeps what it has, and gains only what it lacks. */
  async #addSettings({ topic, queues = 1, settings }: ImportedTopic): Promise<void> {
    if (!this.#queueCounts.has(topic))
      this.#queueCounts.set(topic, await this.#prepareTopic({ topic, queues }));
    try {
      const { metadata = {}, dedupWindow, dedupBy } = await this.#mq.topic(topic);
      const lacking = Object.entries(settings.metadata ?? {}).filter(
        ([name]) => !Object.hasOwn(metadata, name),
      );
      await this.#mq.putTopic(topic, {
        metadata: Object.fromEntries(lacking),
        dedupWindow: dedupWindow ?? settings.dedupWindow,
        dedupBy: dedupBy ?? settings.dedupBy,
      });
    } catch (error) {
      // It is missing if the token could not make it.
      if (!hasCode(error, "forbidden", "topic_not_found")) throw error;
      warn(`The metadata and deduplication of ${topic} are left out, since they need the admin right`);
    }
  }

  /** Takes lines of one topic. A refused batch is halved until it fits, or until the line at fault is alone. */
  async #store(run: Numbered[]): Promise<void> {
    for (let start = 0; start < run.length; ) {
      const batch = run.slice(start, start + this.#batchLines);
      try {
        await this.#send(batch);
        start += batch.length;
      } catch (error) {
        if (!hasCode(error, "outcome_unknown")) this.#inDoubtUpTo = undefined;
        const first = batch[0] as Numbered;
        if (batch.length > 1 && hasCode(error, ...OWN_FAULTS)) this.#batchLines = Math.ceil(batch.length / 2);
        else if (lacksRoomForKey(first, error)) {
          warn(
            `Line ${first.number} has no room for an idempotency key, so another import would store it again`,
          );
          run[start] = { ...first, message: { ...first.message, idempotencyKey: undefined } };
          this.#batchLines = BATCH_LINES;
        } else throw atLine(first.number, error);
      }
    }
  }

  async #send(batch: readonly Numbered[]): Promise<void> {
    const [first, last] = [batch[0], batch.at(-1)] as [Numbered, Numbered];
    const { topic } = first;
    if (!this.#queueCounts.has(topic)) this.#queueCounts.set(topic, await this.#prepareTopic(first));
    const messages = batch.map((line) => this.#fitted(line));
    this.#inDoubtUpTo = last.number;
    const repeats = (await this.#mq.sendBatch(topic, messages)).filter(isRepeat).length;
    this.#inDoubtUpTo = undefined;
    this.#nextLine = last.number + 1;
    this.totals.repeats += repeats;
    this.totals.imported += batch.length - repeats;
    showProgress(`Imported ${counted(this.totals.imported, "message")}`);
  }

  /** A queue that the topic lacks goes whole into one that it has, which keeps its order. */
  #fitted({ topic, message }: Imported): BatchMessage {
    const count = this.#queueCounts.get(topic);
    if (count === undefined || message.queue === undefined || message.queue < count) return message;
    if (!this.#merged.has(topic))
      warn(`${topic} has ${counted(count, "queue")} and the input has more, so some are merged`);
    this.#merged.add(topic);
    return { ...message, queue: message.queue % count };
  }

  /** Gives the topic's number of queues. One that exists is not widened, which would move its order keys. */
  async #prepareTopic({ topic, queues }: Destination): Promise<number | undefined> {
    try {
      const count = (await findTopic(this.#mq, topic))?.queues.length;
      if (count === undefined && queues !== undefined) {
        if (this.#into !== undefined) await checkSendMayMake(this.#mq, topic);
        await this.#mq.putTopic(topic, { queues });
      }
      return count ?? queues ?? 1;
    } catch (error) {
      // A token that may only send can still fill a topic that is ready for it.
      if (hasCode(error, "forbidden")) return undefined;
      throw error;
    }
  }
}

/** The key counts towards the limit on properties, which the exported message may have filled. */
function lacksRoomForKey({ message }: Imported, error: unknown): boolean {
  const limitBytes = error instanceof BrokerError ? error.details.limitBytes : undefined;
  return limitBytes === LIMITS.propertiesBytes && message.idempotencyKey !== undefined;
}

/**
 * Throws `topic_not_found` if the broker makes topics only on request. Only a send tells that, so this one goes to a
 * queue that no topic has, and stores nothing.
 */
async function checkSendMayMake(mq: Keelmq, topic: string): Promise<void> {
  try {
    await mq.send(topic, "", { queue: LIMITS.queues });
  } catch (error) {
    if (!hasCode(error, "queue_not_found")) throw error;
  }
}

function atLine(number: number, error: unknown): unknown {
  if (!(error instanceof BrokerError)) return error;
  const problem = error.message
    .replace(/^Message 0 of the batch: /, "")
    .replace(/^The time until at\b/, "The time until dueAt");
  return new BrokerError(error.code, { problem: `Line ${number}: ${problem}`, cause: error });
}
