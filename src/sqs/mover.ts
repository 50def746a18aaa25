/** Runs one move task. A message is acknowledged only after its copy is stored, so a crash loses none. */
import type { Logger } from "@logtape/logtape";
import { DEAD_LETTER } from "../api/dead-letter.ts";
import { copyOfMessage } from "../api/message-copy.ts";
import type { BatchMessage, Delivery } from "../api/types.ts";
import { BrokerError } from "../runtime/errors.ts";
import { sqsErrorOf } from "./errors.ts";
import { BROKER_STOPPED, type MoveRecord } from "./move-record.ts";
import { GROUP, isFifoName } from "./names.ts";
import type { Parts } from "./parts.ts";
import { METADATA, type Queue } from "./queue.ts";
import { deduplicationIdOf, hasExpired, sourceOf } from "./received.ts";
import { MUST_EXIST } from "./sending.ts";
import { SYSTEM_PROPERTY } from "./stored-form.ts";

const PAGE_MESSAGES = 100;
const LEASE_MS = 60_000;
const SAVE_EVERY_MS = 1000;
/** Enough to ride out a fail-over, and less than a lease. */
const RETRY = { times: 30, pauseMs: 1000 } as const;
/** A task that has fallen behind its rate makes up for no more than this. */
const CATCH_UP_MS = 1000;
/** A moved message is a new one, so it has no history. */
const LEFT_BEHIND: ReadonlySet<string> = new Set([...Object.values(DEAD_LETTER), SYSTEM_PROPERTY.sentAt]);

type Ending = Pick<MoveRecord, "status" | "failure">;

export interface Route {
  readonly source: string;
  /** Undefined sends each message back to where it died. */
  readonly destination: string | undefined;
  /** Whether the task's starter may send there. A message names its own source, and any sender can forge that. */
  maySend(name: string): boolean;
}

export class Mover {
  readonly ended: Promise<void>;
  readonly #parts: Parts;
  readonly #route: Route;
  readonly #log: Logger;
  #record: MoveRecord;
  #ending: Ending | undefined;
  #wake: (() => void) | undefined;

  constructor(parts: Parts, record: MoveRecord, route: Route, log: Logger) {
    this.#parts = parts;
    this.#record = record;
    this.#route = route;
    this.#log = log;
    this.ended = this.#run();
  }

  get record(): MoveRecord {
    return this.#record;
  }

  cancel(): void {
    this.#end({ status: "CANCELLED" });
  }

  stop(): void {
    this.#end({ status: "FAILED", failure: BROKER_STOPPED });
  }

  /** The page under way is finished first. */
  #end(ending: Ending): void {
    this.#ending ??= ending;
    this.#wake?.();
  }

  async #run(): Promise<void> {
    try {
      await this.#moveAll();
    } catch (error) {
      const { code, isSenderFault } = sqsErrorOf(error);
      if (!isSenderFault) this.#warn(error);
      this.#end({ status: "FAILED", failure: code });
    }
    this.#record = { ...this.#record, ...(this.#ending ?? { status: "COMPLETED" }) };
    await this.#save().catch((error: unknown) => this.#warn(error));
  }

  #warn(error: unknown): void {
    this.#log.warn("The task that moves messages out of {queue} failed: {error}", {
      queue: this.#route.source,
      error,
    });
  }

  /** It stops at the count that the queue had at the start, or messages that die again could go round for ever. */
  async #moveAll(): Promise<void> {
    const { clock } = this.#parts;
    const { perSecond, toMove } = this.#record;
    const pageMessages = perSecond ? Math.ceil(perSecond / 10) : PAGE_MESSAGES;
    let dueMs = clock.elapsed();
    let savedMs = dueMs;
    while (this.#record.moved < toMove && !this.#ending) {
      const max = Math.min(pageMessages, toMove - this.#record.moved);
      if (perSecond) {
        dueMs = Math.max(dueMs, clock.elapsed() - CATCH_UP_MS) + (1000 * max) / perSecond;
        await this.#pause(Math.ceil(dueMs - clock.elapsed()));
      }
      if (clock.elapsed() - savedMs >= SAVE_EVERY_MS) {
        await this.#retried(() => this.#save());
        savedMs = clock.elapsed();
      }
      if (this.#ending || !(await this.#movePage(max))) return;
    }
  }

  /** Whether there was anything to move. */
  async #movePage(max: number): Promise<boolean> {
    const { queues, broker, clock } = this.#parts;
    const { source, messages } = await this.#retried(() =>
      queues.use(this.#route.source, "group", async (source) => {
        const options = { max, lease: LEASE_MS, keyBatch: source.isFifo, mustExist: true };
        return { source, ...(await broker.receive(source.topic, GROUP, options)) };
      }),
    );
    if (messages.length === 0) return false;
    const done = new Set(messages.filter((each) => hasExpired(source, each, clock.now())));
    const live = messages.filter((each) => !done.has(each));
    try {
      for (const [name, page] of Map.groupBy(live, (each) => this.#route.destination ?? sourceOf(each))) {
        if (name === undefined || isFifoName(name) !== source.isFifo)
          this.#end({ status: "FAILED", failure: "CouldNotDetermineMessageSource" });
        else if (!this.#route.maySend(name)) this.#end({ status: "FAILED", failure: "AccessDenied" });
        else await this.#send(name, page, done);
      }
    } finally {
      const ack = Array.from(done, ({ receipt }) => receipt);
      const release = messages.filter((each) => !done.has(each)).map(({ receipt }) => receipt);
      await this.#retried(() => broker.settle(source.topic, GROUP, { ack, release }));
    }
    return true;
  }

  async #send(name: string, page: readonly Delivery[], done: Set<Delivery>): Promise<void> {
    const { queues, broker, clock } = this.#parts;
    await this.#retried(() =>
      queues.use(name, "topic", async (queue) => {
        const rest = page.filter((each) => !done.has(each));
        const results = await broker.sendEach(
          queue.topic,
          rest.map((each) => copyOf(each, queue, clock.now())),
          MUST_EXIST,
        );
        const stored = rest.filter((_, index) => !(results[index] instanceof BrokerError));
        for (const each of stored) done.add(each);
        this.#record = { ...this.#record, moved: this.#record.moved + stored.length };
        const refusal = results.find((result) => result instanceof BrokerError);
        if (refusal) throw refusal;
      }),
    );
  }

  /** This is also how the task learns that another broker has taken a request to cancel it. */
  #save(): Promise<void> {
    const { queues, clock } = this.#parts;
    const { source } = this.#route;
    const name = METADATA.move + this.#record.id;
    return queues.change(source, async () => {
      const queue = await queues.find(source);
      // The queue was deleted, and the task with it.
      if (queue?.metadata[name] === undefined) return this.cancel();
      if (queue.metadata[METADATA.cancelledMove] === this.#record.id) this.cancel();
      await queues.put(queue, {
        metadata: { [name]: JSON.stringify({ ...this.#record, savedAt: clock.now() }) },
      });
    });
  }

  async #retried<T>(step: () => Promise<T>): Promise<T> {
    for (let tries = 1; ; tries++) {
      try {
        return await step();
      } catch (error) {
        const mayPass = error instanceof BrokerError && (error.retryable || error.code === "outcome_unknown");
        if (!mayPass || tries === RETRY.times || this.#ending) throw error;
        await this.#pause(RETRY.pauseMs);
      }
    }
  }

  /** Not `sleep`, which a test's clock skips: a rate must hold by that clock too. */
  async #pause(delayMs: number): Promise<void> {
    if (delayMs <= 0 || this.#ending) return;
    const { promise, resolve } = Promise.withResolvers<void>();
    const cancel = this.#parts.clock.after(delayMs, resolve);
    this.#wake = resolve;
    await promise;
    cancel();
  }
}

/** Its key makes a second try, by this task or a later one, store nothing. */
function copyOf(message: Delivery, queue: Queue, nowMs: number): BatchMessage {
  const properties = Object.fromEntries(
    Object.entries(message.properties).filter(([name]) => !LEFT_BEHIND.has(name)),
  );
  const deduplicationId = queue.isFifo ? deduplicationIdOf(message) : undefined;
  if (deduplicationId !== undefined) properties[SYSTEM_PROPERTY.deduplicationId] = deduplicationId;
  return {
    ...copyOfMessage(message, properties),
    ...queue.timingOf(nowMs),
    idempotencyKey: `moved from ${message.id}`,
  };
}
