import type { Frame } from "../client/frame.ts";
import { queryOf } from "../client/requests.ts";
import type { Transport } from "../client/transport.ts";
import type { LogExtent, LogSource } from "../store/backup/source.ts";

/** A broker's log, or that of one of its cluster's shards, over HTTP. */
export function remoteLog(transport: Transport, shard?: number): LogSource {
  return {
    extent: () => transport.call<LogExtent>({ method: "GET", path: `/v1/admin/log?${queryOf({ shard })}` }),
    async range({ epoch, offset, end }) {
      const path = `/v1/admin/log/range?${queryOf({ shard, epoch, offset, end })}`;
      const frame = await transport.call<Frame<{ next: number }>>({ method: "GET", path, framed: true });
      return { bytes: frame.body(0), next: frame.head.next };
    },
  };
}
