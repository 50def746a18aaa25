/** Offsets by time, and messages by id and by key. */

import { quote } from "../../../runtime/errors.ts";
import { ownerOf } from "../../../store/format/topics.ts";
import { bodyOf, bytesOf, noRecordAt, type StoredRecord } from "../../adapter/records.ts";
import type { ShardAdapter } from "../../adapter/shard-adapter.ts";
import { REQUEST, RESPONSE } from "../codes.ts";
import type { Frame } from "../frame.ts";
import { type Handler, type Handlers, integer, text, withFields } from "../request.ts";

const MOST_FOUND = 64;

type Measure = (
  adapter: ShardAdapter,
  topic: string,
  queueId: number,
  request: Frame,
) => number | Promise<number>;

function aboutQueue(field: string, measure: Measure): Handler {
  return async (request, { shards, rights }) => {
    const topic = rights.checkEither(text(request, "topic"));
    const at = await shards.locate(topic, integer(request, "queueId"));
    const value = await at?.adapter.call((adapter) => measure(adapter, topic, at.queueId, request));
    return withFields({ [field]: String(value ?? 0) });
  };
}

export const LOOKUPS: Handlers = {
  [REQUEST.maxOffset]: aboutQueue("offset", ({ puller }, topic, id) => puller.rangeOf(topic, id).maxOffset),
  [REQUEST.minOffset]: aboutQueue("offset", ({ puller }, topic, id) => puller.rangeOf(topic, id).minOffset),

  [REQUEST.earliestTime]: aboutQueue(
    "timestamp",
    async ({ puller, records }, topic, id) =>
      (await records.timeAt(topic, id, puller.rangeOf(topic, id).minOffset)) || -1,
  ),

  [REQUEST.offsetAtTime]: aboutQueue("offset", async ({ puller, records }, topic, id, request) => {
    const timeMs = integer(request, "timestamp");
    if (request.fields.boundaryType?.toUpperCase() !== "UPPER") return records.offsetAt(topic, id, timeMs);
    return Math.max(puller.rangeOf(topic, id).minOffset, (await records.offsetAt(topic, id, timeMs + 1)) - 1);
  }),

  async [REQUEST.viewMessage](request, { shards, rights, connection }) {
    const logOffset = integer(request, "offset");
    const { topic = "" } = request.fields;
    const home = ownerOf(topic) === undefined ? shards.having(topic) : undefined;
    for (const adapter of home ? [home] : shards.allLed().map((led) => led.adapter)) {
      const found = await connection.pace(() => adapter.call(({ records }) => records.view(logOffset)));
      if (!found) continue;
      rights.checkTopic("SUB", found.topic);
      return { code: RESPONSE.success, body: bodyOf([found.bytes], connection.own.host) };
    }
    throw noRecordAt(logOffset);
  },

  [REQUEST.queryByKey]: (request, { shards, rights, connection }) =>
    connection.pace(async () => {
      const topic = rights.checkTopic("SUB", text(request, "topic"));
      const key = text(request, "key");
      // A client reads a time range out of the id. keelmq's ids hold no time, so that range is ignored.
      const isById = request.fields._UNIQUE_KEY_QUERY === "true";
      const span = {
        sinceMs: isById ? 0 : integer(request, "beginTimestamp"),
        untilMs: isById ? Number.POSITIVE_INFINITY : integer(request, "endTimestamp"),
        limit: isById ? MOST_FOUND : Math.max(1, Math.min(integer(request, "maxNum"), MOST_FOUND)),
      };
      let found: StoredRecord[] = [];
      for (const { adapter } of shards.allLed()) {
        if (found.length === 0 && adapter.topics.find(topic))
          found = await adapter.call(({ records }) => records.withKey(topic, key, span));
      }
      const newest = found.at(-1);
      if (!newest) return { code: RESPONSE.notFound, remark: `No message has the key ${quote(key)}` };
      const fields = {
        indexLastUpdateTimestamp: String(newest.storedAt),
        indexLastUpdatePhyoffset: String(newest.logOffset),
      };
      return { code: RESPONSE.success, fields, body: bodyOf(found.map(bytesOf), connection.own.host) };
    }),
};
