import type { JSX } from "preact";
import type { Status } from "../../client/index.ts";
import { formatSize } from "../../runtime/units.ts";
import { counted, fromNow, span, whole } from "../format.ts";
import { Empty } from "./layout.tsx";

export type Segment = Status["segments"]["list"][number];

/** How many segments are drawn at each end of a long log. */
const DRAWN_AT_EACH_END = 10;

export function logTitle({ shard }: Status): string {
  return shard === undefined ? "Commit log" : `Commit log of shard ${shard}`;
}

const WAITS: Readonly<Record<NonNullable<Segment["waitsFor"]>, string>> = {
  hour: "held back until the cleaner's hour, which --delete-when sets",
  reader: "held back by a read or a backup that is under way",
  upgrade: "held back by messages that are still wanted, until every broker is upgraded and can archive them",
};

/** The segment being written has no time of expiry until it has been ended. */
export function expiryOf({ offset, expiresAt, waitsFor }: Segment, { positions, segments }: Status): string {
  if (offset + segments.size > positions.written || expiresAt == null) return "being written";
  if (waitsFor) return `expired, and is ${WAITS[waitsFor]}`;
  return expiresAt > Date.now() ? `expires ${fromNow(expiresAt)}` : "expired, and is due for the cleaner";
}

/** The segments from oldest to newest, with the one being written drawn wide enough to show its positions. */
export function LogPicture({ status }: { status: Status }): JSX.Element {
  const { positions, segments, retentionMs } = status;
  const { size, list } = segments;
  if (segments.count === 0) return <Empty title="No shard answers" />;
  const sealed = list.filter(({ offset }) => offset + size <= positions.written);
  const activeOffset = positions.written - ((positions.written - positions.start) % size);
  const oldest = sealed.slice(0, DRAWN_AT_EACH_END);
  const newest = sealed.slice(DRAWN_AT_EACH_END).slice(-DRAWN_AT_EACH_END);
  const undrawn = (activeOffset - positions.start) / size - oldest.length - newest.length;
  const share = (position: number): string => `${(100 * Math.max(0, position - activeOffset)) / size}%`;
  const unflushedBytes = positions.written - positions.flushed;
  // Not from the positions, which jump over the rest of a segment that was ended early.
  const safeBytes = Math.max(0, segments.bytes - unflushedBytes);
  const [next] = sealed;

  const draw = (segment: Segment): JSX.Element => (
    <div
      key={segment.offset}
      class={segment === next ? "segment next" : "segment"}
      title={`Segment at ${whole(segment.offset)}: ${expiryOf(segment, status)}`}
    />
  );
  return (
    <div class="log">
      <div
        class="segments"
        role="img"
        aria-label={`${counted(segments.count, "segment")} of ${formatSize(size)}`}
      >
        {oldest.map(draw)}
        {undrawn > 0 && <div class="undrawn">+{whole(undrawn)}</div>}
        {newest.map(draw)}
        <div class="segment active" title={`Segment at ${whole(activeOffset)}: being written`}>
          <div class="reach written" style={{ width: share(positions.written) }} />
          <div class="reach flushed" style={{ width: share(positions.flushed) }} />
        </div>
      </div>
      <dl class="key">
        <div class="next">
          <dt>Next to expire</dt>
          <dd>{next ? `Oldest segment ${expiryOf(next, status)}` : "Nothing yet"}</dd>
          <dd class="muted">
            {counted(segments.count, "segment")} of up to {formatSize(size)}, kept for {span(retentionMs)}
          </dd>
        </div>
        <div class="flushed">
          <dt>Flushed to</dt>
          <dd>{whole(positions.flushed)}</dd>
          <dd class="muted">{formatSize(safeBytes)} safe on disk</dd>
        </div>
        <div class="written">
          <dt>Written to</dt>
          <dd>{whole(positions.written)}</dd>
          <dd class="muted">{unflushedBytes > 0 ? formatSize(unflushedBytes) : "Nothing"} awaits a flush</dd>
        </div>
      </dl>
    </div>
  );
}
