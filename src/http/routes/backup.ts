import * as v from "valibot";
import { capabilitiesOf } from "../../broker/capabilities.ts";
import { FRAME_TYPE, FrameWriter, NO_FIELDS } from "../../client/frame.ts";
import { Answer } from "../answer.ts";
import { route } from "../route.ts";
import { digits } from "../schemas.ts";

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
      const frame = new FrameWriter(bytes.length);
      frame.add(bytes, NO_FIELDS);
      return new Answer(frame.finish({ next }), { "content-type": FRAME_TYPE });
    },
  }),
];
