import { LIMITS } from "../api/limits.ts";
import { type Clock, nextTurn, sleep } from "../runtime/clock.ts";
import { deferred } from "../runtime/deferred.ts";
import { BrokerError, hasCode } from "../runtime/errors.ts";
import { KeyedPool } from "../runtime/keyed-pool.ts";
import { MIB } from "../runtime/units.ts";
import { HOLD_MS, type Router } from "./router.ts";
import type { TakenSend } from "./taken-send.ts";

/** No more than `connect` merges into one request. */
const ROUND_BYTES = 4 * MIB;

interface Send extends TakenSend {
  /** Its place among all calls. */
  readonly turn: number;
  readonly answer: PromiseWithResolvers<unknown>;
  giveUpAtMs: number | undefined;
}

/** The sends to one topic that have no answer yet. */
class SendQueue {
  readonly topic: string;
  waiting: Send[] = [];
  underWay = 0;
  /** Where those under way went, if more may follow them there at once. */
  lane: unknown;
  /** Set when a send came back to wait for a leader. */
  refusal: unknown;
  /** Set while the waiting sends wait for those under way. */
  emptied: PromiseWithResolvers<void> | undefined;

  constructor(topic: string) {
    this.topic = topic;
  }
}

/**
 * Takes sends to their leaders, each topic's in the order of their calls.
 *
 * A send that finds no leader is tried again, so a later one must not go anywhere that could take it first. Sends
 * are therefore under way together only if they went to the same store in this process, or in one request to
 * another broker. Batches for another broker do not wait for each other, just as with `connect`.
 */
export class SendQueues {
  readonly #router: Router;
  readonly #clock: Clock;
  readonly #limitBytes: number;
  readonly #lines = new KeyedPool((topic: string) => new SendQueue(topic));
  readonly #unanswered = new Set<Send>();
  #heldBytes = 0;
  #turn = 0;

  constructor(router: Router, clock: Clock, maxPendingBytes: number) {
    this.#router = router;
    this.#clock = clock;
    // A leader takes `maxPending` for its disk, and holds as much again back.
    this.#limitBytes = 2 * maxPendingBytes + LIMITS.batchBytes;
  }

  /** Calls `take` at once, unless too much is held already. */
  send<T>(topic: string, take: () => TakenSend<T>): Promise<T> {
    let send: Send;
    try {
      if (this.#heldBytes >= this.#limitBytes) throw overloaded();
      const { isBatch, bytes, call } = take();
      send = { isBatch, bytes, call, turn: this.#turn++, answer: deferred(), giveUpAtMs: undefined };
    } catch (error) {
      return Promise.reject(error);
    }
    this.#heldBytes += send.bytes;
    this.#unanswered.add(send);
    const line = this.#lines.getOrCreate(topic);
    const shard = this.#router.placements.known(topic);
    const lane = shard === undefined || line.waiting.length > 0 ? undefined : this.#laneOf(shard, send);
    if (lane && (line.underWay === 0 || line.lane === lane)) {
      line.lane = lane;
      this.#start(line, shard as number, send);
    } else this.#wait(line, send);
    return send.answer.promise as Promise<T>;
  }

  /** Resolves once every send made so far has its answer, or the time is up. */
  async drain(timeoutMs: number): Promise<void> {
    const answered = new AbortController();
    const answers = Array.from(this.#unanswered, ({ answer }) => answer.promise);
    void Promise.allSettled(answers).then(() => answered.abort());
    await sleep(this.#clock, timeoutMs, answered.signal);
  }

  #laneOf(shard: number, { isBatch }: Send): unknown {
    return this.#router.localLeader(shard) ?? (isBatch ? this.#router.leaderUrl(shard) : undefined);
  }

  #start(line: SendQueue, shard: number, send: Send): void {
    line.underWay++;
    const end = (): void => {
      if (--line.underWay > 0) return;
      if (line.waiting.length > 0) line.emptied?.resolve();
      else this.#lines.remove(line.topic);
    };
    this.#router.now(shard, send.call).then(
      (result) => {
        this.#release(send).resolve(result);
        end();
      },
      (error: unknown) => {
        if (hasCode(error, "no_leader")) {
          line.refusal = error;
          this.#wait(line, send);
        } else this.#release(send).reject(error);
        end();
      },
    );
  }

  #wait(line: SendQueue, send: Send): void {
    if (line.waiting.push(send) === 1) void this.#serve(line);
  }

  /** Runs for as long as any send waits. */
  async #serve(line: SendQueue): Promise<void> {
    do {
      if (line.underWay > 0) {
        line.emptied = deferred();
        await line.emptied.promise;
      }
      // Those who have just been answered may send again in this turn, and then share the next request.
      await (line.refusal ? this.#router.nextTry() : nextTurn());
      // One send is enough to find out whether there is a leader again.
      const most = line.refusal ? 1 : Number.POSITIVE_INFINITY;
      if (line.refusal) this.#giveUpOverdue(line);
      if (line.waiting.length === 0) break;
      try {
        this.#startRound(line, await this.#router.shardToAsk(line.topic, true), most);
      } catch (error) {
        for (const send of line.waiting.splice(0)) this.#release(send).reject(error);
      }
    } while (line.waiting.length > 0);
    if (line.underWay === 0) this.#lines.remove(line.topic);
  }

  /** Puts the sends that came back in their old places, and refuses those that have waited long enough. */
  #giveUpOverdue(line: SendQueue): void {
    const nowMs = this.#clock.elapsed();
    const all = line.waiting.sort((a, b) => a.turn - b.turn);
    line.waiting = [];
    for (const send of all) {
      send.giveUpAtMs ??= nowMs + HOLD_MS;
      if (nowMs < send.giveUpAtMs) line.waiting.push(send);
      else this.#release(send).reject(line.refusal);
    }
    line.refusal = undefined;
  }

  #startRound(line: SendQueue, shard: number, most: number): void {
    const { waiting } = line;
    const lane = this.#laneOf(shard, waiting[0] as Send);
    let count = 0;
    for (let bytes = 0; count < Math.min(most, waiting.length) && (lane || bytes < ROUND_BYTES); count++) {
      const send = waiting[count] as Send;
      if (this.#laneOf(shard, send) !== lane) break;
      bytes += send.bytes;
    }
    line.lane = lane;
    for (const send of waiting.splice(0, count)) this.#start(line, shard, send);
  }

  #release(send: Send): Send["answer"] {
    this.#heldBytes -= send.bytes;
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
