import { BrokerError, quote } from "../../runtime/errors.ts";

/** One start of the store, and the log offset from which it wrote. */
export type Epoch = [number: number, tag: string, start: number];

const EPOCHS_KEPT = 64;
const POSITION = /^(\d{1,15})-([0-9A-F]{12})-(\d{1,15})$/;

export function withEpoch(epochs: readonly Epoch[], epoch: Epoch): Epoch[] {
  return [...epochs, epoch].slice(-EPOCHS_KEPT);
}

/** Differs after every start, and from one store to another. */
export function currentEpochName(epochs: readonly Epoch[]): string {
  const [number, tag] = epochs.at(-1) as Epoch;
  return `${number}-${tag}`;
}

/** A log offset in a form that outlives a restart: it names the epoch in which it was seen. */
export function cursorAt(epochs: readonly Epoch[], logOffset: number): string {
  return `${currentEpochName(epochs)}-${logOffset}`;
}

/** Under `async` a crash can take back the log's end. A cursor from that stretch moves to what replaced it. */
export function offsetOfCursor(epochs: readonly Epoch[], cursor: string): number {
  const [, number, tag, offset] = (typeof cursor === "string" && POSITION.exec(cursor)) || [];
  const index = epochs.findIndex((epoch) => epoch[0] === Number(number) && epoch[1] === tag);
  if (index !== -1) return Math.min(Number(offset), epochs[index + 1]?.[2] ?? Number.POSITIVE_INFINITY);
  throw new BrokerError("invalid_request", {
    problem: `The cursor ${quote(cursor)} is not one that this store gave in its last ${EPOCHS_KEPT} starts`,
    remedy: "pass a cursor as you got it, or start again without one",
  });
}
