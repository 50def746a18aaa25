/** One broker's time as a follower of one leader. */
import { FRAME_TYPE, type Frame } from "../../client/frame.ts";
import { queryOf } from "../../client/requests.ts";
import type { Transport } from "../../client/transport.ts";
import { BrokerError, messageOf } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import { FIRST_FORMAT } from "../../store/format/version.ts";
import type { Replica } from "../../store/replication/replica.ts";
import {
  FETCH_BYTES,
  type Fetch,
  type Greeting,
  type Marks,
  MOST_FETCH_BYTES,
  type Offer,
} from "./protocol.ts";

const log = logger("cluster", "follower");

const SLOWEST_BYTES_PER_MS = 1000;

export interface Following {
  readonly replica: Replica;
  /** To the shard's path on the leader. */
  readonly leader: Transport;
  readonly greeting: Greeting;
  readonly signal: AbortSignal;
  revision(): number;
  /** Resolves once this replica is out of the in-sync set, and so may be emptied. */
  leaveInSync(reason: string): Promise<void>;
  /** Throws unless the replica may be truncated to what it shares with this leader. */
  beforeTruncate(offer: Offer): Promise<void>;
  onTruncated(): void;
  onAcknowledged(offset: number): void;
}

export function offerOf(leader: Transport, greeting: Greeting, signal: AbortSignal): Promise<Offer> {
  return leader.call<Offer>({ method: "GET", path: `/offer?${queryOf(greeting)}`, signal });
}

/** Truncates the replica to what the leader has too, and fetches from there. It ends only by throwing. */
export async function follow(following: Following): Promise<never> {
  const { replica, leader, greeting, signal } = following;
  const offer = await offerOf(leader, greeting, signal);
  await following.beforeTruncate(offer);
  if (!replica.loss && replica.sharedWith(offer) === undefined)
    await following.leaveInSync("its copy is older than all that the leader has");
  signal.throwIfAborted();
  await replica.follow(offer);
  following.onTruncated();

  const keepUp = checkpointFollower(replica, signal);
  let mostBytes = FETCH_BYTES;
  for (let damage: BrokerError | undefined; ; ) {
    const request: Fetch = {
      ...greeting,
      term: offer.term,
      revision: following.revision(),
      offset: replica.end,
      mostBytes,
      dispatched: replica.dispatched,
      damaged: Number(damage !== undefined),
    };
    const frame = await leader.call<Frame<Marks>>({
      method: "GET",
      path: `/log?${queryOf(request)}`,
      accept: FRAME_TYPE,
      // A large batch gets more time. If it always timed out, this replica could never get past it.
      waitMs: (mostBytes - FETCH_BYTES) / SLOWEST_BYTES_PER_MS,
      signal,
    });
    if (damage) throw damage;
    await replica.raiseFormat(frame.head.format ?? FIRST_FORMAT);
    const bytes = frame.body(0);
    let fault = bytes.length > 0 ? await replica.append(bytes) : undefined;
    // A batch is taken whole or not at all.
    const wasTooShort = bytes.length > 0 && replica.end === request.offset;
    if (wasTooShort && (bytes.length < mostBytes || mostBytes === MOST_FETCH_BYTES))
      fault ??= { offset: replica.end, reason: "it runs past the end of the log" };
    if (fault) {
      const problem = `The leader sent a damaged record at log offset ${fault.offset}: ${fault.reason}`;
      damage = new BrokerError("store_damaged", { problem, remedy: "it has been asked to check its copy" });
    }
    mostBytes = wasTooShort ? Math.min(mostBytes * 4, MOST_FETCH_BYTES) : FETCH_BYTES;
    following.onAcknowledged(Math.min(frame.head.highWater, replica.end));
    keepUp(frame.head);
  }
}

/** Applies the leader's checkpoints and trims in the background, because writers are waiting for the fetch loop. */
function checkpointFollower(replica: Replica, signal: AbortSignal): (marks: Marks) => void {
  let last = { dispatched: replica.dispatched, start: replica.start };
  let isBusy = false;
  return ({ highWater, dispatched, start }) => {
    if (isBusy || replica.end < highWater || (dispatched <= last.dispatched && start <= last.start)) return;
    last = { dispatched, start };
    isBusy = true;
    replica
      .keepUp(dispatched, start, signal)
      .catch((error: unknown) => {
        if (!signal.aborted)
          log.warn("Could not follow the leader's checkpoint: {reason}", { reason: messageOf(error) });
      })
      .finally(() => {
        isBusy = false;
      });
  };
}
