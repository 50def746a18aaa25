/** Five rounds that all fall on one side of a target do so by chance once in 16 times. */
export const ROUNDS = 5;

/** One side of a comparison, started and warm. */
export interface Entrant extends AsyncDisposable {
  /** Measures once, checks what it wrote, and returns the figure. */
  round(): Promise<number>;
  /** Further figures of the latest round, by name and in the row's unit. They are shown, and not judged. */
  details?(): Promise<Record<string, number>>;
}

/** Ratios are taken against the best `peer`. A `ceiling` does the least that the row's work allows. */
export type Role = "peer" | "ceiling" | "subject";

export interface Contender {
  readonly name: string;
  readonly role: Role;
  /** `dir` is empty, and is deleted after the row. */
  start(dir: string, quick: boolean): Promise<Entrant>;
}

/** A multiple of another contender (the best peer, unless `of` starts a name), or a plain figure. */
export type Bar = { readonly times: number; readonly of?: string } | { readonly figure: number };

/** `contender` is the start of a name. */
export type Target = Bar & { readonly contender: string };

export interface Row {
  /** From the general to the particular, with slashes, so that a filter can pick a group. */
  readonly name: string;
  readonly unit: string;
  readonly better: "higher" | "lower";
  readonly contenders: readonly Contender[];
  readonly targets?: readonly Target[];
}
