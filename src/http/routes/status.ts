import * as v from "valibot";
import { BrokerError, type ErrorCode } from "../../runtime/errors.ts";
import { type Route, route } from "../route.ts";

const health = v.object({
  writable: v.boolean(),
  refusal: v.optional(v.object({ code: v.string(), detail: v.string() })),
});

const task = v.object({
  name: v.string(),
  periodMs: v.optional(v.number()),
  running: v.boolean(),
  runs: v.number(),
  failures: v.number(),
  lastError: v.optional(v.string()),
});

const status = v.object({
  ...health.entries,
  version: v.string(),
  startedAt: v.number(),
  epoch: v.number(),
  flush: v.picklist(["sync", "async"]),
  writeMode: v.picklist(["mapped", "buffered"]),
  positions: v.object(
    v.entriesFromList(["start", "written", "committed", "flushed", "highWater", "dispatched"], v.number()),
  ),
  segments: v.object({ count: v.number(), size: v.number() }),
  mapped: v.object({ files: v.number(), bytes: v.number() }),
  disk: v.object({ freeBytes: v.number(), totalBytes: v.number(), usedBytes: v.number() }),
  retentionMs: v.number(),
  topics: v.number(),
  held: v.object(v.entriesFromList(["delayed", "prepared", "bytes", "quotaBytes"], v.number())),
  tasks: v.array(task),
});

export const STATUS_ROUTES: readonly Route[] = [
  route({
    method: "GET",
    path: "/v1/status",
    summary: "Show positions, segments, mappings, disk and tasks",
    right: "admin",
    status: 200,
    response: status,
    handle: ({ mq }) => mq.status(),
  }),
  route({
    method: "GET",
    path: "/healthz",
    summary: "Answer 200 when serving; with ?write, only when sends are taken",
    right: "none",
    query: v.strictObject({ write: v.optional(v.string()) }),
    status: 200,
    response: health,
    async handle({ mq, query }) {
      const state = await mq.health();
      if (query.write === undefined || !state.refusal) return state;
      throw new BrokerError(state.refusal.code as ErrorCode, { problem: state.refusal.detail });
    },
  }),
];
