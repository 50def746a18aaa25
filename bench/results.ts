/** Measured rows, and the file that keeps them. */
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import type { Row } from "./row.ts";

export interface Measured {
  readonly name: string;
  readonly peer: boolean;
  /** One for each round. */
  readonly figures: readonly number[];
}

export interface Result extends Omit<Row, "contenders"> {
  readonly machine: string;
  readonly contenders: readonly Measured[];
}

export function median({ figures }: Measured): number {
  return figures.toSorted((a, b) => a - b)[figures.length >> 1] as number;
}

export function formatFigure(figure: number): string {
  return figure.toLocaleString("en-US", { maximumSignificantDigits: 3 });
}

export function loadResults(path: string): Result[] {
  return JSON.parse(readFileSync(path, "utf8"));
}

/** Replaces one row and keeps the others. The file follows `order`, and drops rows that are not in it. */
export function saveResult(path: string, result: Result, order: readonly string[]): void {
  const known = [result, ...(existsSync(path) ? loadResults(path) : [])];
  const merged = order.flatMap((name) => known.find((row) => row.name === name) ?? []);
  writeFileSync(path, `${JSON.stringify(merged, null, 2)}\n`);
}
