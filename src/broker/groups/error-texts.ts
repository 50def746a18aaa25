/**
 * The error texts of retries and dead letters. A few stay in memory. When they pass a limit they are written
 * to the log as `errors` records, and memory and snapshots keep only where each is.
 */
import { hasCode } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import { KIB } from "../../runtime/units.ts";
import { decodeControl } from "../../store/format/control.ts";
import { CONTROL_TOPIC } from "../../store/format/topics.ts";
import type { MessageStore } from "../../store/message-store.ts";
import type { Core } from "../journal.ts";
import { errorBytesOf } from "./error-tally.ts";
import type { ErrorsEvent, QueuePosition } from "./events.ts";
import type { TrackedMessage } from "./group.ts";

const log = logger("broker", "groups");

export const TEXT_LOST = "The text of this error was in a damaged part of the log";

/** Small, since reading one text reads its whole record. */
const LARGEST_RECORD_BYTES = 16 * KIB;
const BYTES_BESIDE_A_TEXT = 24;

/** Reads error texts for one call. It caches the last record, which often holds the next text too. */
export class ErrorReader {
  readonly #store: MessageStore;
  #last: { readonly logOffset: number; readonly texts: ReadonlyMap<QueuePosition, string> } | undefined;

  constructor(store: MessageStore) {
    this.#store = store;
  }

  async textOf(message: TrackedMessage): Promise<string | undefined> {
    for (;;) {
      const { error } = message;
      if (typeof error !== "object") return error;
      const [logOffset] = error;
      if (this.#last?.logOffset !== logOffset) this.#last = { logOffset, texts: await this.#read(logOffset) };
      const text = this.#last.texts.get(message.position);
      // If the location has changed, the text was written again during the read, so read again.
      if (text !== undefined || message.error === error) return text ?? TEXT_LOST;
    }
  }

  async #read(logOffset: number): Promise<Map<QueuePosition, string>> {
    const store = this.#store;
    // A location is known from its append, and can be read only after its flush.
    if (logOffset >= store.log.highWater) await store.acknowledge();
    const record = await store.finder.at(logOffset).catch((error: unknown) => {
      // The messages themselves are sound, and must still be delivered.
      if (!hasCode(error, "store_damaged")) throw error;
      log.warn("The error texts at log offset {logOffset} are lost to damage", { logOffset });
    });
    if (record?.topic !== CONTROL_TOPIC.broker) return new Map();
    const { pending = [], dead = [] } = decodeControl<ErrorsEvent>(record.body, logOffset);
    return new Map([...pending, ...dead]);
  }
}

/** Does nothing below the limit, or while the store cannot rise to the format that has `errors` records. */
export async function moveErrorsToLog(core: Core): Promise<void> {
  const { errors } = core.state.groups;
  if (errors.isOverLimit(core.store.budgetBytes) && (await core.store.format.raise()))
    await writeErrors(core, [...errors.messages]);
}

/** Writes every text in the log again, so that the older records, with whatever else they say, are no longer held. */
export function rewriteErrors(core: Core): Promise<void> {
  const offsetOf = ({ error }: TrackedMessage): number => (typeof error === "object" ? error[0] : -1);
  const tracked = [...core.state.groups].flatMap(({ pending, dead }) => [
    ...pending.values(),
    ...dead.values(),
  ]);
  return writeErrors(
    core,
    tracked.filter((message) => offsetOf(message) >= 0).sort((a, b) => offsetOf(a) - offsetOf(b)),
  );
}

async function writeErrors({ store, journal }: Core, messages: readonly TrackedMessage[]): Promise<void> {
  const reader = new ErrorReader(store);
  const recordBytes = Math.min(LARGEST_RECORD_BYTES, journal.batchBytes);
  await journal.writeEach(inBatches(messages, recordBytes), async (batch) => {
    const read: { message: TrackedMessage; error: TrackedMessage["error"]; text: string | undefined }[] = [];
    for (const message of batch)
      read.push({ message, error: message.error, text: await reader.textOf(message) });
    return () => {
      const { group } = batch[0] as TrackedMessage;
      // One that has failed again since it was read has a newer text.
      const textsIn = (list: ReadonlyMap<QueuePosition, TrackedMessage>): [QueuePosition, string][] =>
        read.flatMap(({ message, error, text }) =>
          text !== undefined && message.error === error && list.get(message.position) === message
            ? [[message.position, text]]
            : [],
        );
      const [pending, dead] = [textsIn(group.pending), textsIn(group.dead)];
      if (pending.length + dead.length === 0) return;
      const event: ErrorsEvent = {
        type: "errors",
        ...group.id,
        ...(pending.length > 0 && { pending }),
        ...(dead.length > 0 && { dead }),
      };
      journal.record(event);
    };
  });
}

/** A batch is of one group, and names a position once: after a seek, a message can be both pending and dead. */
function inBatches(messages: readonly TrackedMessage[], batchBytes: number): TrackedMessage[][] {
  const batches: Map<QueuePosition, TrackedMessage>[] = [];
  for (const ofGroup of Map.groupBy(messages, (message) => message.group).values()) {
    let bytes = Number.POSITIVE_INFINITY;
    for (const message of ofGroup) {
      const size = errorBytesOf(message) + BYTES_BESIDE_A_TEXT;
      if (bytes + size > batchBytes || batches.at(-1)?.has(message.position)) {
        batches.push(new Map());
        bytes = 0;
      }
      batches.at(-1)?.set(message.position, message);
      bytes += size;
    }
  }
  return batches.map((batch) => [...batch.values()]);
}
