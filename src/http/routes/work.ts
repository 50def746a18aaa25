import * as v from "valibot";
import { LIMITS } from "../../api/limits.ts";
import { POLL_HEADER, pollNumbersIn, WORKER_HEADER, workerNameIn } from "../../api/poll-header.ts";
import type { Delivery, Keelmq } from "../../api/types.ts";
import { FRAME_TYPE } from "../../client/frame.ts";
import { RECORDS_TYPE } from "../../client/records.ts";
import { MIB } from "../../runtime/units.ts";
import { PageAnswer } from "../answer.ts";
import { binaryPage } from "../binary-page.ts";
import { leasesOf } from "../frames.ts";
import { jsonBody } from "../json-body.ts";
import { LastPolls } from "../last-polls.ts";
import { plainRoute, route } from "../route.ts";
import { digits, textOrNumber, whole } from "../schemas.ts";
import { message } from "./read.ts";

const receipt = v.string();
const optionalText = v.optional(v.string());
const toggle = v.optional(v.boolean());
const duration = v.optional(textOrNumber);

export const delivery = v.object({
  ...message.entries,
  receipt,
  attempt: whole,
  leaseUntil: whole,
  timeout: v.optional(whole),
  firstLeasedAt: v.optional(whole),
  lastError: optionalText,
});
export const deadLetter = v.object({
  ...message.entries,
  attempts: whole,
  deadAt: whole,
  lastError: optionalText,
});

/** `null` is a value here, and does not mean that the member was left out. */
const anyJson = v.nullish(v.unknown());
/** A result lies in an entry of a list of the settlement. */
const SETTLEMENT_DEPTH = LIMITS.resultDepth + 3;

const receiptOr = <Entries extends v.ObjectEntries>(entries: Entries) =>
  v.union([receipt, v.strictObject({ receipt, ...entries })]);

const settlement = v.strictObject({
  ack: v.optional(v.array(receiptOr({ result: anyJson, unlessLapsed: toggle, anyAttempt: toggle }))),
  retry: v.optional(v.array(v.strictObject({ receipt, delay: duration, error: optionalText }))),
  extend: v.optional(
    v.array(v.strictObject({ receipt, lease: duration, progress: anyJson, anyAttempt: toggle })),
  ),
  dead: v.optional(v.array(v.strictObject({ receipt, error: optionalText }))),
  release: v.optional(v.array(receiptOr({ delay: duration }))),
});

/** Left out, it means every dead letter. Go writes `null` for a list to which nothing was added, which must not. */
const ids = v.pipe(
  v.nullable(v.array(v.string())),
  v.transform((given) => given ?? []),
);

const selection = jsonBody(
  v.optional(v.strictObject({ ids: v.optional(ids) }), {}),
  MIB,
  "name fewer ids at a time",
);

/** A closure made inside the handler would keep the messages in memory. This one keeps only their receipts. */
function releaseOf(mq: Keelmq, topic: string, group: string, release: string[]): () => Promise<unknown> {
  return () => mq.settle(topic, group, { release });
}

/** One serves the whole process, since the ids of series are random. */
const lastPolls = new LastPolls();

export const WORK_ROUTES = [
  route("receive", {
    summary: "Lease messages, waiting for them if asked",
    body: jsonBody(
      v.optional(
        v.strictObject({
          max: v.optional(whole),
          wait: duration,
          lease: duration,
          worker: optionalText,
          keyBatch: toggle,
          mustExist: toggle,
        }),
        {},
      ),
    ),
    response: v.object({ messages: v.array(delivery) }),
    alsoGives: [FRAME_TYPE, RECORDS_TYPE],
    headers: {
      [POLL_HEADER]:
        "ID.SENT.ANSWERED: a random id for a series of receives, this one's number, and the number of the last " +
        "whose answer arrived. What a later one leased is handed back, with no attempt counted.",
      [WORKER_HEADER]:
        "In place of `worker`, percent-encoded. An older broker ignores it, and would refuse the member.",
    },
    async handle({ mq, params: { topic, group }, body, request, isRerun, runLong }) {
      const wait = isRerun ? undefined : body.wait;
      const worker = body.worker ?? workerNameIn(request.headers.get(WORKER_HEADER));
      const receive = (signal: AbortSignal): Promise<Delivery[]> =>
        mq.receive(topic, group, { ...body, wait, worker, signal }).then(
          ({ messages }) => messages,
          (error: unknown) => {
            if (signal.aborted && error === signal.reason) return [];
            throw error;
          },
        );
      const numbers = pollNumbersIn(request.headers.get(POLL_HEADER));
      // The signal is passed even with no wait, so that the broker releases what it leased if the caller hangs up.
      const messages = await runLong((signal) =>
        numbers
          ? lastPolls.run(`${topic} ${group}`, numbers, {
              receive: (replaced) => receive(AbortSignal.any([signal, replaced])),
              release: (release) => mq.settle(topic, group, { release }),
            })
          : receive(signal),
      );
      const receipts = messages.map((each) => each.receipt);
      return new PageAnswer(
        messages,
        () =>
          binaryPage(request, topic, messages, () => leasesOf(messages)) ?? {
            messages: messages.map((each) => each.toJSON()),
          },
        releaseOf(mq, topic, group, receipts),
      );
    },
  }),
  plainRoute("settle", {
    summary: "Acknowledge, retry, extend, give up on or hand back leased messages",
    body: jsonBody(settlement, LIMITS.batchBytes, "settle fewer at a time", SETTLEMENT_DEPTH),
    response: v.object({ failed: v.array(v.object({ receipt, code: v.literal("lease_lost") })) }),
  }),
  route("dead", {
    summary: "List a group's dead letters",
    query: v.strictObject({ limit: v.optional(digits), cursor: optionalText }),
    response: v.object({ messages: v.array(deadLetter), cursor: optionalText }),
    async handle({ mq, params, query }) {
      const page = await mq.dead(params.topic, params.group, query);
      return new PageAnswer(page.messages, () => ({
        ...page,
        messages: page.messages.map((each) => each.toJSON()),
      }));
    },
  }),
  plainRoute("redrive", {
    summary: "Deliver dead letters again, to this group alone",
    body: selection,
    response: v.object({ redriven: whole }),
  }),
  plainRoute("discard", {
    summary: "Drop dead letters",
    body: selection,
    response: v.object({ discarded: whole }),
  }),
];
