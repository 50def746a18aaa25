/** Open transactions: in RocketMQ, the half records that no op record has ended. */

import { PROPERTY } from "../../api/record/properties.ts";
import { destinationOf, parkedFor } from "../../broker/deferred/parked.ts";
import { quote } from "../../runtime/errors.ts";
import { CONTROL_TOPIC } from "../../store/format/topics.ts";
import type { MigratingStore } from "../../store/message-store.ts";
import {
  divertedFrom,
  endsOf,
  hasMovedOn,
  moveIn,
  moveOut,
  NO_MOVE,
  pagesOf,
  realDestination,
  redraft,
  takeEach,
} from "./moves.ts";
import { CONSUMER_OFFSETS } from "./offset-files.ts";
import type { Step } from "./step.ts";

export const HALF_TOPIC = "RMQ_SYS_TRANS_HALF_TOPIC";
const OP_TOPIC = "RMQ_SYS_TRANS_OP_HALF_TOPIC";
/** The group under which RocketMQ notes how far it has checked both. */
const CHECKER = "CID_RMQ_SYS_TRANS";
/** RocketMQ asks a producer of this group how a transaction that keelmq prepared has ended. */
const PRODUCER_GROUP = "keelmq";

export const transactionsStep: Step = {
  async prepareImport(config) {
    const from = (await CONSUMER_OFFSETS.read(config)).get(`${HALF_TOPIC}@${CHECKER}`)?.[0] ?? 0;
    return async (parts) => {
      const ended = await endedFrom(parts.store, from);
      const expiresAt = String(parts.store.clock.now() + parts.transactionTimeoutMs);
      await takeEach(
        parts,
        HALF_TOPIC,
        () => from,
        async (record, sameId) => {
          if (ended.has(record.queueOffset) || hasMovedOn(record, sameId)) return NO_MOVE;
          const destination = await realDestination(parts, record);
          if (!destination) return NO_MOVE;
          const added = { ...parkedFor(destination), [PROPERTY.expiresAt]: expiresAt };
          return () => moveIn(parts, record, CONTROL_TOPIC.prepared, added);
        },
      );
    };
  },

  writeConfig: (config, { store }) =>
    CONSUMER_OFFSETS.update(config, (table) => {
      for (const topic of [HALF_TOPIC, OP_TOPIC])
        if (store.queues.find(topic, 0)) table.set(`${topic}@${CHECKER}`, endsOf(store, topic));
    }),

  async giveBack(parts) {
    await parts.journal.writeEach(parts.state.transactions.saved, async ({ id, logOffset }) => {
      const record = await parts.store.finder.stored(logOffset);
      if (!record) return NO_MOVE;
      const PGROUP = record.properties.get("PGROUP") ?? PRODUCER_GROUP;
      const draft = redraft(record, {
        ...divertedFrom(destinationOf(record.properties)),
        TRAN_MSG: "true",
        PGROUP,
      });
      parts.warn(
        `RocketMQ will ask the producer group ${quote(PGROUP)} how its open transactions have ended`,
      );
      return () =>
        moveOut(parts, { topic: HALF_TOPIC, queueId: 0 }, draft, { type: "transaction-ended", id });
    });
  },
};

/** An op record holds the queue offset of one half record or, from 5.x, several with commas. */
async function endedFrom(store: MigratingStore, from: number): Promise<Set<number>> {
  const ended = new Set<number>();
  const decoder = new TextDecoder();
  for await (const records of pagesOf(store, OP_TOPIC)) {
    for (const { body, properties } of records) {
      if (properties.get(PROPERTY.tag) !== "d") continue;
      for (const [digits] of decoder.decode(body).matchAll(/\d+/g))
        if (Number(digits) >= from) ended.add(Number(digits));
    }
  }
  return ended;
}
