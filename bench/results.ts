import type { Role, Row } from "./row.ts";

export interface Measured {
  readonly name: string;
  readonly role: Role;
  /** One for each round. */
  readonly figures: readonly number[];
  readonly details?: Readonly<Record<string, readonly number[]>>;
}

export interface Result extends Omit<Row, "contenders"> {
  readonly machine: string;
  readonly contenders: readonly Measured[];
}

export function median(figures: readonly number[]): number {
  return figures.toSorted((a, b) => a - b)[figures.length >> 1] as number;
}

export function formatFigure(figure: number): string {
  return figure.toLocaleString("en-US", { maximumSignificantDigits: 3 });
}

/** Replaces one row and keeps the others. They follow `order`, and any that is not in it is dropped. */
export function mergeResult(saved: readonly Result[], result: Result, order: readonly string[]): Result[] {
  return order.flatMap((name) => [result, ...saved].find((row) => row.name === name) ?? []);
}
