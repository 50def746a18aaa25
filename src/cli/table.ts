import { escapeControls } from "../runtime/errors.ts";
import { print, warn } from "./terminal.ts";

export type Row = readonly (string | number)[];

/** Aligns rows. `widths` carries over from one page of a table to the next, and only grows. */
export function columns(rows: readonly Row[], widths: number[] = []): string[] {
  const texts = rows.map((row) => row.map((cell) => escapeControls(String(cell))));
  for (const row of texts) {
    for (const [column, text] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, text.length);
  }
  return texts.map((row) =>
    row
      .map((text, column) => text.padEnd(widths[column] ?? 0))
      .join("  ")
      .trimEnd(),
  );
}

export interface Listing<Item> {
  readonly json: boolean;
  readonly headings: Row;
  readonly row: (item: Item) => Row;
  /** Said on standard error in place of an empty table. */
  readonly whenEmpty: string;
}

/** Prints each page as it comes, as a table or as JSON lines, so that memory does not grow with the list. */
export async function printList<Item>(
  pages: AsyncIterable<readonly Item[]> | Iterable<readonly Item[]>,
  { json, headings, row, whenEmpty }: Listing<Item>,
): Promise<void> {
  const widths: number[] = [];
  for await (const page of pages) {
    if (json) await print(page.map((item) => JSON.stringify(item)));
    else if (page.length > 0)
      await print(columns([...(widths.length ? [] : [headings]), ...page.map(row)], widths));
  }
  if (!json && widths.length === 0) warn(whenEmpty);
}
