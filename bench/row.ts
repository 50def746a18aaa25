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

/** A multiple of another contender's median (the best peer's, unless `of` starts a name), or a plain figure. */
export type Bar = { readonly times: number; readonly of?: string } | { readonly figure: number };

export interface Target {
  /** The start of a contender's name. */
  readonly contender: string;
  /** The target is met if the contender's median is as good as one of these. */
  readonly anyOf: readonly Bar[];
}

export interface Row {
  /** From the general to the particular, with slashes, so that a filter can pick a group. */
  readonly name: string;
  readonly unit: string;
  readonly better: "higher" | "lower";
  readonly contenders: readonly Contender[];
  readonly targets?: readonly Target[];
}
