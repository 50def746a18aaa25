/** One side of a comparison, started and warm. */
export interface Entrant extends AsyncDisposable {
  /** Measures once, checks what it wrote, and returns the figure. */
  round(): Promise<number>;
}

export interface Contender {
  readonly name: string;
  /** Ratios are taken against the best peer of the row. */
  readonly peer: boolean;
  /** `dir` is empty, and is deleted after the row. */
  start(dir: string, quick: boolean): Promise<Entrant>;
}

export interface Row {
  /** From the general to the particular, with slashes, so that a filter can pick a group. */
  readonly name: string;
  readonly unit: string;
  readonly better: "higher" | "lower";
  readonly contenders: readonly Contender[];
}
