import { exchangeOf } from "../client/endpoints.ts";
import { FRAME_TYPE, type Frame } from "../client/frame.ts";
import type { Transport } from "../client/transport.ts";
import type { LogExtent, LogSource } from "../store/backup/source.ts";

/** A broker's log, or that of one of its cluster's shards, over HTTP. */
export function remoteLog(transport: Transport, shard?: number): LogSource {
  return {
    extent: () => transport.call<LogExtent>(exchangeOf("logExtent", [{ shard }])),
    async range({ epoch, offset, end }) {
      const exchange = exchangeOf("logRange", [{ shard, epoch, offset, end }]);
      const frame = await transport.call<Frame<{ next: number }>>({ ...exchange, accept: FRAME_TYPE });
      return { bytes: frame.body(0), next: frame.head.next };
    },
    async archiveRange({ epoch, name, offset }) {
      const exchange = exchangeOf("archiveRange", [{ shard, epoch, name, offset }]);
      return (await transport.call<Frame<object>>({ ...exchange, accept: FRAME_TYPE })).body(0);
    },
  };
}
