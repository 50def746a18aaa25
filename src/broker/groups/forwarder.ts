import { DEAD_LETTER } from "../../api/dead-letter.ts";
import { copyOfMessage } from "../../api/message-copy.ts";
import type { BatchMessage, DeadLetter, Keelmq, Sent } from "../../api/types.ts";
import { BrokerError, hasCode } from "../../runtime/errors.ts";
import { Mutex } from "../../runtime/mutex.ts";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import type { Core } from "../journal.ts";
import { PageBudget } from "../reading/page-limit.ts";
import type { DeadLetterLog } from "./dead-letter-log.ts";
import { ErrorReader } from "./error-texts.ts";
import type { Group, TrackedMessage } from "./group.ts";
import { StoredDeadLetter } from "./messages.ts";
import { recordOf } from "./sources.ts";

const RETRY_MS = 2000;
const LONGEST_WAIT_MS = 1000;
const LETTERS_AT_ONCE = 256;
const ERROR_LENGTH = 200;

export interface ForwarderParts extends Core {
  /** In a cluster, this reaches the topics of every shard. */
  readonly sendEach: Keelmq["sendEach"];
  readonly deadLetterLog: DeadLetterLog;
  readonly stopping: AbortSignal;
}

/**
 * Sends dead letters on to their group's `deadLetterTopic`. Invariant: one leaves its group only after its copy has
 * been acknowledged. After a crash between the two it is sent again, and its idempotency key finds that copy.
 */
export class Forwarder {
  readonly #parts: ForwarderParts;
  readonly #task: Task;
  readonly #waiting = new Set<Group>();
  /** The groups whose last try failed, or is taking long. */
  readonly #stuck = new WeakSet<Group>();
  readonly #mutexes = new WeakMap<Group, Mutex>();
  /** The dead letters that a topic will never take, each with that topic. */
  readonly #refused = new WeakMap<TrackedMessage, string>();

  constructor(parts: ForwarderParts, scheduler: Scheduler) {
    this.#parts = parts;
    this.#task = scheduler.schedule("forward-dead-letters", async () => {
      for (const group of [...this.#waiting]) await this.#forward(group);
    });
    for (const group of parts.state.groups) this.wake(group);
  }

  /** After a group has gained a dead letter, or a topic for them. */
  wake(group: Group): void {
    if (group.settings.deadLetterTopic === undefined) return;
    this.#waiting.add(group);
    this.#task.wake();
  }

  /** Waits for the group's dead letters to move, though briefly, and not at all while their topic is in trouble. */
  async hurry(group: Group): Promise<void> {
    if (this.#stuck.has(group)) return;
    const { promise: late, resolve } = Promise.withResolvers<void>();
    const cancel = this.#parts.store.clock.after(LONGEST_WAIT_MS, () => {
      this.#stuck.add(group);
      resolve();
    });
    await Promise.race([this.#forward(group), late]).finally(cancel);
  }

  /** What cannot be sent now stays with its group, and is tried again. So a refusal is logged and not thrown. */
  #forward(group: Group): Promise<void> {
    return this.#mutexes
      .getOrInsertComputed(group, () => new Mutex())
      .run(async () => {
        this.#waiting.delete(group);
        try {
          while (await this.#forwardSome(group));
          this.#stuck.delete(group);
        } catch (error) {
          this.#stuck.add(group);
          this.#waiting.add(group);
          this.#task.wakeIn(RETRY_MS);
          if (!(error instanceof BrokerError)) throw error;
          if (!this.#parts.stopping.aborted) this.#parts.deadLetterLog.noteStuck(group, error);
        }
      });
  }

  /** False if there were none to try. */
  async #forwardSome(group: Group): Promise<boolean> {
    const { store, state, journal, deadLetterLog } = this.#parts;
    const topic = group.settings.deadLetterTopic;
    if (topic === undefined || state.groups.find(group.id) !== group) return false;
    const copies = await this.#nextCopies(group, topic);
    if (copies.size === 0) return false;
    // A copy's key holds the time of the death, so a crash must not be able to take that back.
    await store.acknowledge();
    const results = await this.#send(topic, [...copies.values()]);
    const sent: TrackedMessage[] = [];
    let passingRefusal: BrokerError | undefined;
    for (const [index, letter] of [...copies.keys()].entries()) {
      const result = results[index];
      if (!(result instanceof BrokerError)) sent.push(letter);
      else if (hasCode(result, "invalid_request", "too_large")) {
        this.#refused.set(letter, topic);
        deadLetterLog.noteStuck(group, result);
      } else passingRefusal = result;
    }
    await journal.write(() => {
      const places = sent.flatMap((each) => (group.dead.get(each.position) === each ? each.position : []));
      if (places.length > 0) journal.record({ type: "discard", ...group.id, places });
    });
    if (passingRefusal) throw passingRefusal;
    return true;
  }

  /** In the order they died. */
  async #nextCopies(group: Group, topic: string): Promise<Map<TrackedMessage, BatchMessage>> {
    const { store, journal } = this.#parts;
    const copies = new Map<TrackedMessage, BatchMessage>();
    const [page, errors] = [new PageBudget(), new ErrorReader(store)];
    for (const letter of group.dead.values()) {
      if (copies.size >= Math.min(LETTERS_AT_ONCE, journal.positionsPerEvent)) break;
      const record = this.#refused.get(letter) === topic ? undefined : await recordOf(store, letter);
      if (!record) continue;
      if (!page.admit(record)) break;
      const message = new StoredDeadLetter(letter, record, await errors.textOf(letter));
      copies.set(letter, copyOf(message, letter));
    }
    return copies;
  }

  /** A stop does not wait for a shard that has no leader. */
  async #send(topic: string, copies: readonly BatchMessage[]): Promise<(Sent | BrokerError)[]> {
    const { sendEach, stopping } = this.#parts;
    stopping.throwIfAborted();
    const { promise: stopped, reject } = Promise.withResolvers<never>();
    const onAbort = (): void => reject(stopping.reason);
    stopping.addEventListener("abort", onAbort);
    try {
      return await Promise.race([sendEach(topic, copies, { mustExist: true }), stopped]);
    } finally {
      stopping.removeEventListener("abort", onAbort);
    }
  }
}

function copyOf(message: DeadLetter, { group, position }: TrackedMessage): BatchMessage {
  const { id, storedAt, deadAt } = message;
  const { [DEAD_LETTER.error]: _earlierError, ...given } = message.properties;
  const error = message.lastError
    ?.split(/\p{Cc}/u, 1)[0]
    ?.slice(0, ERROR_LENGTH)
    .toWellFormed();
  const properties = {
    [DEAD_LETTER.id]: id,
    [DEAD_LETTER.storedAt]: String(storedAt),
    ...given,
    [DEAD_LETTER.topic]: group.id.topic,
    [DEAD_LETTER.group]: group.id.group,
    [DEAD_LETTER.attempts]: String(message.attempts + (Number(given[DEAD_LETTER.attempts]) || 0)),
    ...(error && { [DEAD_LETTER.error]: error }),
  };
  const idempotencyKey = `dead-letter ${group.secret} ${position} ${deadAt}`;
  return { ...copyOfMessage(message, properties), idempotencyKey };
}
