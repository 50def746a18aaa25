import type { Core } from "../journal.ts";
import type { Group } from "./group.ts";
import { KeySearch } from "./key-search.ts";
import { LeasePlan, type Wish } from "./lease-plan.ts";
import { cursorIdOf } from "./priority-cursors.ts";
import { PrioritySearch } from "./priority-search.ts";
import { Rotation } from "./rotation.ts";

interface Memory {
  readonly rotation: Rotation;
  /** By queue and priority. They hold only for this version of the group. */
  readonly searches: Map<number, PrioritySearch>;
  readonly version: number;
}

/** Makes lease plans, and keeps what one plan of a group leaves to the next. */
export class Planner {
  readonly #core: Core;
  readonly #keySearch: KeySearch;
  readonly #memories = new WeakMap<Group, Memory>();

  constructor(core: Core) {
    this.#core = core;
    this.#keySearch = new KeySearch(core.store);
  }

  /** Under the group's mutex. */
  plan(group: Group, wish: Wish): Promise<LeasePlan> {
    const { store, state, journal } = this.#core;
    const { rotation, searches } = this.#memoryOf(group);
    const parts = {
      store,
      group,
      rotation,
      keySearch: this.#keySearch,
      priorities: state.topics.find(group.id.topic)?.priorities ?? [],
      prioritySearch: (queueId: number, priority: number) =>
        searches.getOrInsertComputed(
          cursorIdOf(queueId, priority),
          () => new PrioritySearch(store, group, queueId, priority),
        ),
    };
    return LeasePlan.make(parts, wish, journal.batchBytes);
  }

  #memoryOf(group: Group): Memory {
    const known = this.#memories.get(group);
    if (known?.version === group.version) return known;
    const memory = {
      rotation: known?.rotation ?? new Rotation(),
      searches: new Map(),
      version: group.version,
    };
    this.#memories.set(group, memory);
    return memory;
  }
}
