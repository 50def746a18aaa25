import * as v from "valibot";
import { capabilitiesOf } from "../../broker/capabilities.ts";
import { FRAME_TYPE, frameOf } from "../../client/frame.ts";
import { Answer } from "../answer.ts";
import { route } from "../route.ts";
import { digits, textOrNumber } from "../schemas.ts";

const shard = v.optional(digits);

export const BACKUP_ROUTES = [
  route("logExtent", {
    summary: "Flush the log, and name the stretch of it that a backup must copy",
    query: v.strictObject({ shard }),
    response: v.object({
      epoch: v.string(),
      segmentBytes: v.number(),
      start: v.number(),
      end: v.number(),
      format: v.optional(v.number()),
      archive: v.optional(v.array(v.array(textOrNumber))),
      epochs: v.optional(v.array(v.array(textOrNumber))),
      foreign: v.optional(v.array(v.array(v.nullable(v.number())))),
    }),
    problems: [404],
    handle: ({ mq, query }) => capabilitiesOf(mq).withLog((log) => log.extent(), query.shard),
  }),
  route("logRange", {
    summary: "Read whole records of the log as a frame of one body, whose head has the next offset",
    query: v.strictObject({ shard, epoch: v.string(), offset: digits, end: digits }),
    produces: FRAME_TYPE,
    response: v.instance(Uint8Array),
    problems: [404, 409, 410],
    async handle({ mq, query }) {
      const { bytes, next } = await capabilitiesOf(mq).withLog((log) => log.range(query), query.shard);
      return frameAnswer(bytes, { next });
    },
  }),
  route("archiveRange", {
    summary: "Read some bytes of an archive file as a frame of one body",
    query: v.strictObject({ shard, epoch: v.string(), name: v.string(), offset: digits }),
    produces: FRAME_TYPE,
    response: v.instance(Uint8Array),
    problems: [404, 409, 410],
    handle: async ({ mq, query }) =>
      frameAnswer(await capabilitiesOf(mq).withLog((log) => log.archiveRange(query), query.shard), {}),
  }),
];

function frameAnswer(bytes: Uint8Array, head: object): Answer {
  return new Answer(frameOf(bytes, head), { "content-type": FRAME_TYPE });
}
