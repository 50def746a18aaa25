import { isMerged, Load, MergedSettlement, type Verb } from "../api/settlements.ts";
import type { Settled, Settlement } from "../api/types.ts";
import { hasCode } from "../runtime/errors.ts";
import { isTooLargeForProxy } from "./foreign-answers.ts";
import { isContentRefusal, jsonExchange } from "./requests.ts";
import { settlementJson, withFixedJson } from "./settlement-json.ts";
import type { Transport } from "./transport.ts";

const VERBS: ReadonlySet<string> = new Set(["ack", "retry", "extend", "dead", "release"]);

interface SharedRequest {
  readonly merged: MergedSettlement<Settled>;
  readonly receipts: Set<unknown>;
  callers: number;
}

/** Lets the `settle` calls that one turn makes for one group share a request, and gives each its own answer. */
export class MergedSettles {
  readonly #transport: Transport;
  /** By the route's path. */
  readonly #open = new Map<string, SharedRequest>();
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

  async #settle(path: string, given: Settlement): Promise<Settled> {
    if (isMerged(given)) return this.#postInParts(path, given);
    const receipts = receiptsOf(given);
    if (!receipts) return this.#transport.call(jsonExchange("POST", path, given));
    const settlement = withFixedJson(given);
    const load = new Load();
    for (const entries of Object.values(settlement)) for (const entry of entries ?? []) load.add(entry);
    if (!load.hasRoomFor(1)) return this.#post(path, settlement);
    const request = this.#requestFor(path, receipts, load);
    request.callers++;
    for (const receipt of receipts) request.receipts.add(receipt);
    for (const [verb, entries = []] of Object.entries(settlement))
      for (const entry of entries) request.merged.add(verb as Verb, entry);
    try {
      const { failed } = await request.merged.answer;
      return { failed: failed.filter(({ receipt }) => receipts.includes(receipt)) };
    } catch (error) {
      const mayBeAnothers = isContentRefusal(error) || hasCode(error, "unsupported_format");
      if (mayBeAnothers && request.callers > 1) return this.#post(path, settlement);
      throw error;
    }
  }

  /** Two callers with one receipt never share a request, whose answer could not say which of them failed. */
  #requestFor(
    path: string,
    receipts: readonly unknown[],
    { count, characters, containers }: Load,
  ): SharedRequest {
    const open = this.#open.get(path);
    if (
      open?.merged.hasRoomFor(count, characters, containers) &&
      !receipts.some((receipt) => open.receipts.has(receipt))
    )
      return open;
    const merged = new MergedSettlement((settlement) => {
      if (this.#open.get(path) === request) this.#open.delete(path);
      return this.#post(path, settlement);
    });
    const request: SharedRequest = { merged, receipts: new Set(), callers: 0 };
    this.#open.set(path, request);
    return request;
  }

  /** Only for a worker's settlement. A caller's own must change all or nothing, and so is never split. */
  async #postInParts(path: string, settlement: Settlement): Promise<Settled> {
    try {
      return await this.#post(path, settlement);
    } catch (error) {
      const halves = isTooLargeForProxy(error) ? halvesOf(settlement) : undefined;
      if (!halves) throw error;
      const failed: Settled["failed"][number][] = [];
      for (const half of halves) failed.push(...(await this.#postInParts(path, half)).failed);
      return { failed };
    }
  }

  #post(path: string, settlement: Settlement): Promise<Settled> {
    const body = settlementJson(settlement);
    return this.#transport.call({ method: "POST", path, contentType: "application/json", body });
  }
}

/** Undefined if it has only one entry. */
function halvesOf(settlement: Settlement): Settlement[] | undefined {
  const all = Object.entries(settlement).flatMap(([verb, entries]) =>
    entries.map((entry: unknown) => ({ verb, entry })),
  );
  if (all.length < 2) return undefined;
  return [all.slice(0, all.length >> 1), all.slice(all.length >> 1)].map((half) => {
    const lists: Record<string, unknown[]> = {};
    for (const { verb, entry } of half) {
      lists[verb] ??= [];
      lists[verb].push(entry);
    }
    return lists;
  });
}

/** Undefined if the settlement is malformed. It is then sent alone, and the broker says what is wrong. */
function receiptsOf(settlement: Settlement): unknown[] | undefined {
  if (typeof settlement !== "object" || settlement === null) return undefined;
  const lists = Object.entries(settlement);
  if (!lists.every(([verb, entries = []]) => VERBS.has(verb) && Array.isArray(entries))) return undefined;
  return lists.flatMap(([, entries = []]) => entries).map((entry) => entry?.receipt ?? entry);
}
