import { OffsetRanges } from "./offset-ranges.ts";

/**
 * Two log offsets. Of a topic's records below the first, readers see only those that have an order key and a body,
 * and that no record of their key below the second supersedes.
 */
export type Compaction = readonly [below: number, supersededBelow: number];

export interface SavedVisibility {
  readonly floor?: number | undefined;
  readonly gaps?: readonly number[] | undefined;
  readonly erased?: readonly number[] | undefined;
  readonly compaction?: Compaction | undefined;
}

type Parts = Pick<Visibility, "floor" | "gaps" | "erased" | "compaction">;

/**
 * Which of a queue's stored records readers may not see. Immutable. Invariant: what it hides stays hidden for as
 * long as it is stored, so the cleaner may drop whatever an earlier value hid.
 */
export class Visibility {
  static readonly ALL: Visibility = Visibility.restore({});
  /** The queue's first offset, which may lie in the archive. Undefined while the queue starts where the log does. */
  readonly floor: number | undefined;
  /** Offsets above the floor that have expired. */
  readonly gaps: OffsetRanges;
  /** Offsets that not even the broker may read, wherever they lie. */
  readonly erased: OffsetRanges;
  readonly compaction: Compaction | undefined;
  /** The gaps and the erased offsets together. */
  readonly skipped: OffsetRanges;

  private constructor({ floor, gaps, erased, compaction }: Parts) {
    this.floor = floor;
    this.gaps = gaps.within(floor ?? 0, Number.POSITIVE_INFINITY);
    this.erased = erased;
    this.compaction = compaction;
    this.skipped = this.gaps.union(erased);
  }

  static restore({ floor, gaps = [], erased = [], compaction }: SavedVisibility): Visibility {
    return new Visibility({
      floor,
      gaps: new OffsetRanges(gaps),
      erased: new OffsetRanges(erased),
      compaction,
    });
  }

  /** Undefined if it hides nothing. */
  get saved(): SavedVisibility | undefined {
    const { floor, gaps, erased, compaction } = this;
    if (floor === undefined && !compaction && this.skipped.isEmpty) return undefined;
    const boundsOf = ({ bounds }: OffsetRanges): readonly number[] | undefined =>
      bounds.length > 0 ? bounds : undefined;
    return { floor, gaps: boundsOf(gaps), erased: boundsOf(erased), compaction };
  }

  with(changes: Partial<Parts>): Visibility {
    const { floor, gaps, erased, compaction } = this;
    return new Visibility({ floor, gaps, erased, compaction, ...changes });
  }
}
