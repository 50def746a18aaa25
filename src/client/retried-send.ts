import { markRepeat } from "../api/repeats.ts";
import { pauseAfter } from "../api/settlements.ts";
import type { BatchOptions, Sent } from "../api/types.ts";
import { sleep, systemClock } from "../runtime/clock.ts";
import { BrokerError } from "../runtime/errors.ts";
import { idIn, type ResultsFrame, undoSteps } from "./answer-frames.ts";
import { isTooLargeForProxy } from "./foreign-answers.ts";
import { FRAME_TYPE } from "./frame.ts";
import { queryOf } from "./requests.ts";
import { SENT_TABLE_TYPE, SentTable } from "./sent-table.ts";
import { errorOf, type Transport } from "./transport.ts";

export type Result = Sent | BrokerError;

const ANSWER_TYPES = `${SENT_TABLE_TYPE}, ${FRAME_TYPE}`;

export interface SendRequest {
  readonly path: string;
  readonly frame: Uint8Array;
  readonly options?: BatchOptions | undefined;
  /** By the clock's `elapsed`. The first try is made even if this has passed. */
  readonly giveUpAtMs: number;
}

/** Tries a request under one key until it has an answer that waiting would not change, or its time is up. */
export async function sendWithRetries(transport: Transport, request: SendRequest): Promise<Result[]> {
  const { path, frame: body, options, giveUpAtMs } = request;
  const requestKey = options?.requestKey ?? randomKey();
  let results: Result[] | undefined;
  let mayBeStored = false;
  for (let failures = 0; ; failures++) {
    const query = queryOf({ ...options, requestKey, ...(failures > 0 && { retry: true }) });
    const exchange = {
      method: "POST",
      path: `${path}?${query}`,
      body,
      contentType: FRAME_TYPE,
      accept: ANSWER_TYPES,
    } as const;
    let errors: BrokerError[];
    try {
      const answer = await transport.call<ResultsFrame | SentTable>(exchange);
      const latest = answer instanceof SentTable ? answer.results() : resultsOf(answer);
      // What this request stored itself must not come back as a repeat.
      results = results?.map((first, at) => (isError(first) ? (latest[at] as Result) : first)) ?? latest;
      errors = results.filter(isError);
    } catch (error) {
      if (!isError(error)) throw error;
      results = results?.map((first) => (isError(first) && isTransient(first) ? error : first));
      errors = [error];
    }
    if (errors.length === 0) return results as Result[];
    const leftMs = giveUpAtMs - systemClock.elapsed();
    if (leftMs <= 0 || !transport.hasReached || !errors.some(isTransient)) {
      const final = mayBeStored ? inDoubt : (error: BrokerError) => error;
      if (!results) throw final(errors[0] as BrokerError);
      return results.map((result) => (isError(result) ? final(result) : result));
    }
    mayBeStored ||= errors.some((error) => error.code === "outcome_unknown");
    await sleep(systemClock, Math.min(leftMs, pauseAfter(failures)));
  }
}

function isError(value: unknown): value is BrokerError {
  return value instanceof BrokerError;
}

function isTransient({ code, status }: BrokerError): boolean {
  return code === "unreachable" || status === 429 || status === 503;
}

/**
 * The error to report when an earlier try may have stored the message. If the message itself is at fault, that try
 * was refused too, and the error stands. Any other error leaves the outcome unknown.
 */
function inDoubt(error: BrokerError): BrokerError {
  const isAtFault = error.status < 500 && error.status !== 429 && !isTooLargeForProxy(error);
  if (error.code === "outcome_unknown" || isAtFault) return error;
  return new BrokerError("outcome_unknown", {
    problem: `An earlier try may have stored this, and the last one failed (${error.message})`,
    remedy: "read the topic to find out, or send again if a duplicate does no harm",
    cause: error,
  });
}

/** Not `randomUUID`, which a page served without TLS lacks. */
export function randomKey(): string {
  return Array.from(crypto.getRandomValues(new Uint32Array(4)), (word) => word.toString(36)).join("-");
}

function resultsOf(frame: ResultsFrame): Result[] {
  const { topic, queue: queues, offset: offsets, storedAt: times } = undoSteps(frame.head);
  return queues.map((queue, index) => {
    const fields = frame.fields(index);
    if (fields.error) return errorOf(fields.error);
    const id = idIn(frame.head, index);
    const offset = offsets[index] as number;
    const storedAt = times[index] as number;
    const { dueAt, expiresAt } = fields;
    const sent =
      offset >= 0
        ? { id, topic, queue, offset, storedAt }
        : {
            id,
            topic,
            queue,
            storedAt,
            ...(dueAt !== undefined && { dueAt }),
            ...(expiresAt !== undefined && { expiresAt }),
          };
    return fields.repeat ? markRepeat(sent) : sent;
  });
}
