import { LIMITS } from "../api/limits.ts";
import { type Clock, nextTurn, sleep } from "../runtime/clock.ts";
import { deferred } from "../runtime/deferred.ts";
import { BrokerError, hasCode } from "../runtime/errors.ts";
import { KeyedPool } from "../runtime/keyed-pool.ts";
import { MIB } from "../runtime/units.ts";
import { LEADER_WAIT_MS, type Router } from "./router.ts";
import type { TakenSend } from "./taken-send.ts";

/** No more than `connect` merges into one request. */
const ROUND_BYTES = 4 * MIB;

interface Send extends TakenSend {
  /** Numbers the sends in the order of their calls. */
  readonly sequence: number;
  readonly answer: PromiseWithResolvers<unknown>;
  giveUpAtMs: number | undefined;
}

/** The sends to one topic that have no answer yet. */
class SendQueue {
  readonly topic: string;
  waiting: Send[] = [];
  inFlight = 0;
  /** The local broker or the leader's URL that the sends in flight went to, if more may follow without waiting. */
  destination: unknown;
  /** Set when a send came back to wait for a leader. */
  refusal: unknown;
  /** Set while the waiting sends wait for those in flight. */
  emptied: PromiseWithResolvers<void> | undefined;

  constructor(topic: string) {
    this.topic = topic;
  }
}

/**
 * Takes sends to their leaders, each topic's in the order of their calls.
 *
 * A send that finds no leader is tried again, so a later one must not go anywhere that could take it first. Sends
 * are therefore in flight together only if they went to the same store in this process, or in one request to
 * another broker. Batches for another broker do not wait for each other, just as with `connect`.
 */
export class SendQueues {
  readonly #router: Router;
  readonly #clock: Clock;
  readonly #limitBytes: number;
  readonly #queues = new KeyedPool((topic: string) => new SendQueue(topic));
  readonly #unanswered = new Set<Send>();
  #unansweredBytes = 0;
  #nextSequence = 0;

  constructor(router: Router, clock: Clock, maxPendingBytes: number) {
    this.#router = router;
    this.#clock = clock;
    // A leader lets `maxPending` bytes wait for its disk, and as many again wait behind those.
    this.#limitBytes = 2 * maxPendingBytes + LIMITS.batchBytes;
  }

  /** Calls `take` at once, unless too many bytes of sends are unanswered already. */
  send<T>(topic: string, take: () => TakenSend<T>): Promise<T> {
    let send: Send;
    try {
      if (this.#unansweredBytes >= this.#limitBytes) throw overloaded();
      const { isBatch, mustExist, bytes, call } = take();
      send = {
        isBatch,
        mustExist,
        bytes,
        call,
        sequence: this.#nextSequence++,
        answer: deferred(),
        giveUpAtMs: undefined,
      };
    } catch (error) {
      return Promise.reject(error);
    }
    this.#unansweredBytes += send.bytes;
    this.#unanswered.add(send);
    const queue = this.#queues.getOrCreate(topic);
    const shard = this.#router.placements.known(topic);
    const destination =
      shard === undefined || queue.waiting.length > 0 ? undefined : this.#destinationOf(shard, send);
    if (destination && (queue.inFlight === 0 || queue.destination === destination)) {
      queue.destination = destination;
      this.#start(queue, shard as number, send);
    } else this.#wait(queue, send);
    return send.answer.promise as Promise<T>;
  }

  /** Resolves once every send made so far has its answer, or the time is up. */
  async drain(timeoutMs: number): Promise<void> {
    const answered = new AbortController();
    const answers = Array.from(this.#unanswered, ({ answer }) => answer.promise);
    void Promise.allSettled(answers).then(() => answered.abort());
    await sleep(this.#clock, timeoutMs, answered.signal);
  }

  #destinationOf(shard: number, { isBatch }: Send): unknown {
    return this.#router.localLeader(shard) ?? (isBatch ? this.#router.leaderUrl(shard) : undefined);
  }

  #start(queue: SendQueue, shard: number, send: Send): void {
    queue.inFlight++;
    const end = (): void => {
      if (--queue.inFlight > 0) return;
      if (queue.waiting.length > 0) queue.emptied?.resolve();
      else this.#queues.remove(queue.topic);
    };
    this.#router.tryShard(shard, send.call).then(
      (result) => {
        this.#release(send).resolve(result);
        end();
      },
      (error: unknown) => {
        if (hasCode(error, "no_leader")) {
          queue.refusal = error;
          this.#wait(queue, send);
        } else this.#release(send).reject(error);
        end();
      },
    );
  }

  #wait(queue: SendQueue, send: Send): void {
    if (queue.waiting.push(send) === 1) void this.#serve(queue);
  }

  /** Runs for as long as any send waits. */
  async #serve(queue: SendQueue): Promise<void> {
    do {
      if (queue.inFlight > 0) {
        queue.emptied = deferred();
        await queue.emptied.promise;
      }
      // Callers who were just answered often send again at once. Waiting a turn lets them share the next request.
      await (queue.refusal ? this.#router.nextTry() : nextTurn());
      // One send is enough to find out whether there is a leader again.
      const maxSends = queue.refusal ? 1 : Number.POSITIVE_INFINITY;
      if (queue.refusal) this.#giveUpOverdue(queue);
      if (queue.waiting.length === 0) break;
      try {
        const { mustExist } = queue.waiting[0] as Send;
        const shard = await this.#router.shardToAsk(queue.topic, mustExist ? undefined : "auto");
        // A topic with no shard is refused by any shard. A send that would make it there waits for the next round.
        const firstMaker = mustExist ? queue.waiting.findIndex((send) => !send.mustExist) : -1;
        this.#startRound(queue, shard, firstMaker === -1 ? maxSends : Math.min(maxSends, firstMaker));
      } catch (error) {
        for (const send of queue.waiting.splice(0)) this.#release(send).reject(error);
      }
    } while (queue.waiting.length > 0);
    if (queue.inFlight === 0) this.#queues.remove(queue.topic);
  }

  /** Puts the sends that came back in their original order, and refuses those that have waited long enough. */
  #giveUpOverdue(queue: SendQueue): void {
    const nowMs = this.#clock.elapsed();
    const all = queue.waiting.sort((a, b) => a.sequence - b.sequence);
    queue.waiting = [];
    for (const send of all) {
      send.giveUpAtMs ??= nowMs + LEADER_WAIT_MS;
      if (nowMs < send.giveUpAtMs) queue.waiting.push(send);
      else this.#release(send).reject(queue.refusal);
    }
    queue.refusal = undefined;
  }

  #startRound(queue: SendQueue, shard: number, maxSends: number): void {
    const { waiting } = queue;
    const destination = this.#destinationOf(shard, waiting[0] as Send);
    let count = 0;
    for (
      let bytes = 0;
      count < Math.min(maxSends, waiting.length) && (destination || bytes < ROUND_BYTES);
      count++
    ) {
      const send = waiting[count] as Send;
      if (this.#destinationOf(shard, send) !== destination) break;
      bytes += send.bytes;
    }
    queue.destination = destination;
    for (const send of waiting.splice(0, count)) this.#start(queue, shard, send);
  }

  #release(send: Send): Send["answer"] {
    this.#unansweredBytes -= send.bytes;
    this.#unanswered.delete(send);
    return send.answer;
  }
}

function overloaded(): BrokerError {
  return new BrokerError("overloaded", {
    problem: "Too many sends to this broker are waiting for their leaders",
    remedy: "await some before sending more, or raise maxPending",
  });
}
