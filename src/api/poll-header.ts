/** A receive's place in its caller's series. It is a header because brokers that do not know it ignore it. */
export const POLL_HEADER = "Keelmq-Poll";
/** A worker's name, which is a header for the same reason. */
export const WORKER_HEADER = "Keelmq-Worker";

export interface PollNumbers {
  /** Names the series, and is chosen at random. */
  readonly id: string;
  /** This receive's number, from 1. */
  readonly sent: number;
  /** The number of the last one whose answer arrived, or 0. */
  readonly answered: number;
}

export function pollHeaderOf({ id, sent, answered }: PollNumbers): string {
  return `${id}.${sent}.${answered}`;
}

export function pollNumbersIn(header: string | null): PollNumbers | undefined {
  const match = /^([\w-]{8,64})\.(\d{1,15})\.(\d{1,15})$/.exec(header ?? "");
  return match ? { id: match[1] as string, sent: Number(match[2]), answered: Number(match[3]) } : undefined;
}

export function workerHeaderOf(name: string): string {
  return encodeURIComponent(name);
}

/** Unlike `decodeURIComponent`, this does not throw on a stray `%`. */
export function workerNameIn(header: string | null): string | undefined {
  return header ? (new URLSearchParams(`name=${header}`).get("name") as string) : undefined;
}
