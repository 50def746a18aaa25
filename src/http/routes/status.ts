import * as v from "valibot";
import { BrokerError, type ErrorCode } from "../../runtime/errors.ts";
import { plainRoute, route } from "../route.ts";
import { whole } from "../schemas.ts";

const health = v.object({
  writable: v.boolean(),
  refusal: v.optional(v.object({ code: v.string(), detail: v.string() })),
});

const task = v.object({
  name: v.string(),
  periodMs: v.optional(whole),
  running: v.boolean(),
  runs: whole,
  failures: whole,
  lastError: v.optional(v.string()),
});

const segment = v.object({
  offset: whole,
  newestAt: v.nullable(whole),
  expiresAt: v.nullable(whole),
  waitsFor: v.exactOptional(v.picklist(["hour", "reader", "upgrade"])),
});

export const status = v.object({
  ...health.entries,
  version: v.string(),
  startedAt: whole,
  shard: v.optional(whole),
  missingShards: v.optional(v.array(whole)),
  epoch: whole,
  flush: v.picklist(["sync", "async"]),
  writeMode: v.picklist(["mapped", "buffered"]),
  positions: v.object(
    v.entriesFromList(["start", "written", "committed", "flushed", "highWater", "dispatched"], whole),
  ),
  segments: v.object({ count: whole, size: whole, bytes: whole, list: v.array(segment) }),
  mapped: v.object({ files: whole, bytes: whole }),
  disk: v.object({ freeBytes: whole, totalBytes: whole, usedBytes: whole, logBytes: whole }),
  archive: v.object(v.entriesFromList(["files", "bytes", "writtenBytes", "freedBytes"], whole)),
  retentionMs: whole,
  topics: whole,
  groups: v.object(v.entriesFromList(["count", "lag", "dead", "expired", "atRisk"], whole)),
  totals: v.object(v.entriesFromList(["sent", "sentBytes", "delivered", "acknowledged"], whole)),
  held: v.object(v.entriesFromList(["delayed", "prepared", "bytes", "quotaBytes"], whole)),
  tasks: v.array(task),
});

export const STATUS_ROUTES = [
  plainRoute("status", { summary: "Show positions, segments, mappings, disk and tasks", response: status }),
  route("health", {
    summary:
      "Answer 200 when serving; with ?write, only when sends are taken; with ?synced, only when caught up",
    query: v.strictObject({ write: v.optional(v.string()), synced: v.optional(v.string()) }),
    response: v.object({ ...health.entries, unsyncedShards: v.optional(v.array(whole)) }),
    problems: [507],
    async handle({ mq, query }) {
      const state = await mq.health();
      if (query.synced !== undefined && state.unsyncedShards) {
        throw new BrokerError("too_few_copies", {
          problem: `This broker's copies of the shards [${state.unsyncedShards}] are not in sync`,
          remedy: "stop no other broker until they are; `keelmq cluster` shows their lag",
        });
      }
      if (query.write === undefined || !state.refusal) return state;
      throw new BrokerError(state.refusal.code as ErrorCode, { problem: state.refusal.detail });
    },
  }),
];
