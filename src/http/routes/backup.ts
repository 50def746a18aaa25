import * as v from "valibot";
import type { Broker } from "../../broker/broker.ts";
import { FRAME_TYPE, FrameWriter, NO_FIELDS } from "../../client/frame.ts";
import type { Keelmq } from "../../client/types.ts";
import { BrokerError } from "../../runtime/errors.ts";
import { type Route, route } from "../route.ts";
import { digits } from "../schemas.ts";

export const BACKUP_ROUTES: readonly Route[] = [
  route({
    method: "GET",
    path: "/v1/admin/log",
    summary: "Flush the log, and name the stretch of it that a backup must copy",
    right: "admin",
    status: 200,
    response: v.object({ epoch: v.string(), segmentBytes: v.number(), start: v.number(), end: v.number() }),
    handle: ({ mq }) => owner(mq).withLog((log) => log.extent()),
  }),
  route({
    method: "GET",
    path: "/v1/admin/log/range",
    summary: "Read whole records of the log as a frame of one body, whose head has the next offset",
    right: "admin",
    query: v.strictObject({ epoch: v.string(), offset: digits, end: digits }),
    status: 200,
    produces: FRAME_TYPE,
    response: v.instance(Uint8Array),
    async handle({ mq, query }) {
      const { bytes, next } = await owner(mq).withLog((log) => log.range(query));
      const frame = new FrameWriter(bytes.length);
      frame.add(bytes, NO_FIELDS);
      return new Response(frame.finish({ next }), { headers: { "content-type": FRAME_TYPE } });
    },
  }),
];

/** The routes can also be served over `connect`, which has no log. */
function owner(mq: Keelmq): Pick<Broker, "withLog"> {
  if ("withLog" in mq) return mq as Broker;
  throw new BrokerError("not_found", {
    problem: "This server passes requests on, and has no log of its own",
    remedy: "back up the broker that has the store",
  });
}
