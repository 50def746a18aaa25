import type { Frame } from "../client/frame.ts";
import type { Transport } from "../client/transport.ts";
import type { LogExtent, LogSource } from "../store/backup/source.ts";

/** A broker's log, over HTTP. */
export function remoteLog(transport: Transport): LogSource {
  return {
    extent: () => transport.call<LogExtent>({ method: "GET", path: "/v1/admin/log" }),
    async range({ epoch, offset, end }) {
      const path = `/v1/admin/log/range?epoch=${encodeURIComponent(epoch)}&offset=${offset}&end=${end}`;
      const frame = await transport.call<Frame<{ next: number }>>({ method: "GET", path, framed: true });
      return { bytes: frame.body(0), next: frame.head.next };
    },
  };
}
