import * as v from "valibot";
import type { Keelmq } from "../../api/types.ts";
import type { Broker } from "../../broker/broker.ts";
import { FRAME_TYPE, FrameWriter, NO_FIELDS } from "../../client/frame.ts";
import type { ClusterBroker } from "../../cluster/cluster-broker.ts";
import { noSuchShard } from "../../cluster/refusals.ts";
import { BrokerError } from "../../runtime/errors.ts";
import type { LogSource } from "../../store/backup/source.ts";
import { Answer } from "../answer.ts";
import { withShardLog } from "../cluster/shard-log.ts";
import { type Route, route } from "../route.ts";
import { digits } from "../schemas.ts";

const shard = v.optional(digits);

export const BACKUP_ROUTES: readonly Route[] = [
  route({
    method: "GET",
    path: "/v1/admin/log",
    summary: "Flush the log, and name the stretch of it that a backup must copy",
    right: "admin",
    query: v.strictObject({ shard }),
    status: 200,
    response: v.object({
      epoch: v.string(),
      segmentBytes: v.number(),
      start: v.number(),
      end: v.number(),
      format: v.optional(v.number()),
    }),
    handle: ({ mq, query }) => withLog(mq, query.shard, (log) => log.extent()),
  }),
  route({
    method: "GET",
    path: "/v1/admin/log/range",
    summary: "Read whole records of the log as a frame of one body, whose head has the next offset",
    right: "admin",
    query: v.strictObject({ shard, epoch: v.string(), offset: digits, end: digits }),
    status: 200,
    produces: FRAME_TYPE,
    response: v.instance(Uint8Array),
    async handle({ mq, query }) {
      const { bytes, next } = await withLog(mq, query.shard, (log) => log.range(query));
      const frame = new FrameWriter(bytes.length);
      frame.add(bytes, NO_FIELDS);
      return new Answer(frame.finish({ next }), { "content-type": FRAME_TYPE });
    },
  }),
];

/** The routes can also be served over `connect`, which has no log. */
function withLog<T>(mq: Keelmq, shard: number | undefined, use: (log: LogSource) => Promise<T>): Promise<T> {
  if ("router" in mq) return withShardLog(mq as ClusterBroker, shard, use);
  if ("withLog" in mq) {
    if (shard) throw noSuchShard(shard, 1);
    return (mq as Broker).withLog(use);
  }
  throw new BrokerError("not_found", {
    problem: "This server passes requests on, and has no log of its own",
    remedy: "back up the broker that has the store",
  });
}
