/** One broker's time as a follower of one leader. */
import { FRAME_TYPE, type Frame } from "../../client/frame.ts";
import { queryOf } from "../../client/requests.ts";
import type { Transport } from "../../client/transport.ts";
import { systemClock } from "../../runtime/clock.ts";
import { BrokerError } from "../../runtime/errors.ts";
import type { ArchiveSource } from "../../store/archive/copy.ts";
import { FIRST_FORMAT } from "../../store/format/version.ts";
import type { Replica } from "../../store/replication/replica.ts";
import { CheckpointFollower } from "./checkpoint-follower.ts";
import {
  FETCH_BYTES,
  type Fetch,
  type Greeting,
  type Marks,
  MOST_FETCH_BYTES,
  type Offer,
  SLOWEST_BYTES_PER_MS,
} from "./protocol.ts";
import { RebuildPace } from "./rebuild-pace.ts";

export interface Following {
  readonly replica: Replica;
  /** To the shard's path on the leader. */
  readonly leader: Transport;
  readonly greeting: Greeting;
  readonly signal: AbortSignal;
  revision(): number;
  /** The archives of the other followers that are running. */
  otherArchives(): readonly ArchiveSource[];
  /** Resolves once this replica is out of the in-sync set, and so may be emptied. */
  leaveInSync(reason: string): Promise<void>;
  /** Throws unless the replica may be truncated to what it shares with this leader. */
  beforeTruncate(offer: Offer): Promise<void>;
  onTruncated(): void;
  /** `isLevel` says that the replica has every write that was ever acknowledged. */
  onAcknowledged(offset: number, isLevel: boolean): void;
  /** Writers and the leader's cleaner wait for one that is, so it is never slowed. */
  isInSync(): boolean;
}

export function offerOf(leader: Transport, greeting: Greeting, signal: AbortSignal): Promise<Offer> {
  return leader.call<Offer>({ method: "GET", path: `/offer?${queryOf(greeting)}`, signal });
}

/** With a greeting, the files that the leader lists. With none, whatever files that broker has. */
export function archiveOf(broker: Transport, signal: AbortSignal, greeting?: Greeting): ArchiveSource {
  return async (name, offset) => {
    const path = `/${greeting ? "archive" : "archive-copy"}?${queryOf({ ...greeting, name, offset })}`;
    return (await broker.call<Frame<object>>({ method: "GET", path, accept: FRAME_TYPE, signal })).body(0);
  };
}

/** Truncates the replica to what the leader has too, and fetches from there. It ends only by throwing. */
export async function follow(following: Following): Promise<never> {
  const { replica, leader, greeting, signal } = following;
  const offer = await offerOf(leader, greeting, signal);
  await following.beforeTruncate(offer);
  if (!replica.loss && replica.sharedWith(offer) === undefined)
    await following.leaveInSync("its copy lacks what the leader's log starts with");
  signal.throwIfAborted();
  await replica.follow(offer);
  following.onTruncated();

  const pace = new RebuildPace(systemClock, signal);
  const fromLeader = archiveOf(leader, signal, greeting);
  const paced: ArchiveSource = async (name, position) => {
    const beganAtMs = systemClock.elapsed();
    const bytes = await fromLeader(name, position);
    if (!following.isInSync()) await pace.afterArchiveRead(beganAtMs, bytes.length);
    return bytes;
  };
  const archives = { leader: paced, others: following.otherArchives };
  const checkpoints = new CheckpointFollower(replica, archives, signal);
  let mostBytes = FETCH_BYTES;
  for (let damage: BrokerError | undefined; ; ) {
    const request: Fetch = {
      ...greeting,
      term: offer.term,
      revision: following.revision(),
      offset: replica.end,
      mostBytes,
      dispatched: replica.dispatched,
      damaged: Number(damage !== undefined || checkpoints.hasMetDamage),
      ...checkpoints.progress,
    };
    checkpoints.hasMetDamage = false;
    const beganAtMs = systemClock.elapsed();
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
    const { highWater } = frame.head;
    following.onAcknowledged(Math.min(highWater, replica.end), replica.end >= Math.max(highWater, offer.end));
    checkpoints.note(frame.head);
    if (!following.isInSync()) await pace.afterFetch(beganAtMs, request.offset, replica.end, highWater);
  }
}
