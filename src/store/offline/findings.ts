export interface StoreFault {
  readonly kind: "log" | "segment" | "snapshot" | "queue" | "index" | "archive";
  readonly file: string;
  /** The byte in that file. */
  readonly position: number;
  readonly logOffset?: number;
  readonly reason: string;
}

/** Offsets from `from` up to, but not including, `to`. */
export interface LostOffsets {
  readonly topic: string;
  readonly queue: number;
  readonly from: number;
  readonly to: number;
}

export class Findings {
  /** What takes a repair. */
  readonly faults: StoreFault[] = [];
  /** What a start mends by itself. */
  readonly notes: string[] = [];
}
