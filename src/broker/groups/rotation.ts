const RECENT_KEYS = 1000;

/** Whose turn it is in one group. None of it is stored, since it decides only the order of deliveries. */
export class Rotation {
  /** Each plan starts in another queue, so that a busy queue starves no other. */
  planCount = 0;
  /** In a group with limits, new messages and blocked ones go first by turns. */
  newGoesFirst = true;
  #recent = new Set<string>();
  #earlier = new Set<string>();

  /** Whether the key is among the last thousand or two that were served. */
  wasServed(keyName: string): boolean {
    return this.#recent.has(keyName) || this.#earlier.has(keyName);
  }

  noteServed(keyName: string): void {
    if (this.#recent.add(keyName).size >= RECENT_KEYS)
      [this.#recent, this.#earlier] = [new Set(), this.#recent];
  }
}
