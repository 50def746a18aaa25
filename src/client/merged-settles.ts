import { LIMITS } from "../api/limits.ts";
import type { Settled, Settlement } from "../api/types.ts";
import { nextTurn } from "../runtime/clock.ts";
import { BrokerError } from "../runtime/errors.ts";
import { jsonExchange } from "./requests.ts";
import type { Transport } from "./transport.ts";

const VERBS: ReadonlySet<string> = new Set(["ack", "retry", "extend", "dead", "release"]);

interface Merged {
  readonly settlement: Record<string, unknown[]>;
  readonly receipts: Set<unknown>;
  readonly answer: Promise<Settled>;
  callers: number;
}

/** Merges the `settle` calls that one turn makes for one group. */
export class MergedSettles {
  readonly #transport: Transport;
  /** By the route's path. */
  readonly #open = new Map<string, Merged>();
  readonly #calls = new Set<Promise<Settled>>();

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  settle(path: string, settlement: Settlement): Promise<Settled> {
    const call = this.#settle(path, settlement).finally(() => this.#calls.delete(call));
    this.#calls.add(call);
    return call;
  }

  async drain(): Promise<void> {
    await Promise.allSettled(this.#calls);
  }

  async #settle(path: string, settlement: Settlement): Promise<Settled> {
    const receipts = receiptsOf(settlement);
    if (!receipts || receipts.length >= LIMITS.pageMessages) return this.#post(path, settlement);
    const merged = this.#requestFor(path, receipts);
    merged.callers++;
    for (const receipt of receipts) merged.receipts.add(receipt);
    for (const [verb, orders = []] of Object.entries(settlement)) {
      merged.settlement[verb] ??= [];
      merged.settlement[verb].push(...orders);
    }
    try {
      const { failed } = await merged.answer;
      return { failed: failed.filter(({ receipt }) => receipts.includes(receipt)) };
    } catch (error) {
      // A refused request changed nothing, so each caller can learn alone whether the fault was its own.
      const isRefusal = error instanceof BrokerError && (error.status === 400 || error.status === 413);
      if (isRefusal && merged.callers > 1) return this.#post(path, settlement);
      throw error;
    }
  }

  /** Two callers with one receipt never share a request, whose answer could not say which of them failed. */
  #requestFor(path: string, receipts: readonly unknown[]): Merged {
    const open = this.#open.get(path);
    const fits = open && open.receipts.size + receipts.length <= LIMITS.pageMessages;
    if (fits && !receipts.some((receipt) => open.receipts.has(receipt))) return open;
    const answer = nextTurn().then(() => {
      if (this.#open.get(path) === merged) this.#open.delete(path);
      return this.#post(path, merged.settlement);
    });
    const merged: Merged = { settlement: {}, receipts: new Set(), answer, callers: 0 };
    this.#open.set(path, merged);
    return merged;
  }

  #post(path: string, settlement: object): Promise<Settled> {
    return this.#transport.call(jsonExchange("POST", path, settlement));
  }
}

/** Undefined if the settlement has a shape that only the broker can explain. */
function receiptsOf(settlement: Settlement): unknown[] | undefined {
  if (typeof settlement !== "object" || settlement === null) return undefined;
  const lists = Object.entries(settlement);
  if (!lists.every(([verb, orders = []]) => VERBS.has(verb) && Array.isArray(orders))) return undefined;
  return lists.flatMap(([, orders = []]) => orders).map((order) => order?.receipt ?? order);
}
