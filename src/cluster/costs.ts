/** What the controller's decisions count and compare. Pure. */
import type { ClusterState } from "./cluster-state.ts";

export class Tally<Key> {
  readonly #counts = new Map<Key, number>();

  of(key: Key): number {
    return this.#counts.get(key) ?? 0;
  }

  add(key: Key, amount = 1): void {
    this.#counts.set(key, this.of(key) + amount);
  }
}

/** Below 0 if `a` is less. A later figure only breaks ties. */
function compareCosts(a: readonly number[], b: readonly number[]): number {
  const index = a.findIndex((figure, at) => figure !== b[at]);
  return index === -1 ? 0 : (a[index] as number) - (b[index] as number);
}

/** The first with the lowest cost. */
export function cheapest<Item>(items: Iterable<Item>, costOf: (item: Item) => number[]): Item | undefined {
  let best: { item: Item; cost: number[] } | undefined;
  for (const item of items) {
    const cost = costOf(item);
    if (!best || compareCosts(cost, best.cost) < 0) best = { item, cost };
  }
  return best?.item;
}

/** How many of `others`, but for `except`, would be lost with a broker's zone. A broker with no zone shares it with none. */
export function inZoneOf(
  { known }: Pick<ClusterState, "known">,
  broker: number,
  others: readonly number[],
  except?: number,
): number {
  const zone = known.get(broker)?.zone;
  let count = 0;
  if (zone !== undefined)
    for (const other of others)
      if (other !== broker && other !== except && known.get(other)?.zone === zone) count++;
  return count;
}

/** The brokers that can be given a copy. */
export function takersOf({ brokers, known }: Pick<ClusterState, "brokers" | "known">): number[] {
  return [...brokers].filter(([id, { stopping }]) => !stopping && !known.get(id)?.draining).map(([id]) => id);
}
