import * as v from "valibot";
import { type SettingTable, wholeNumber } from "../runtime/settings.ts";

const PAGE_ITEMS = 1000;

export const LIST_SETTINGS = {
  prefix: { schema: v.string(), placeholder: "TEXT", help: "list only the names that start with this" },
  limit: { schema: wholeNumber(1), placeholder: "N", help: "list at most this many" },
} as const satisfies SettingTable;

/** Walks a list that is sorted by name, asking for what comes after the last name seen. */
export async function* pagesByName<Item>(
  list: (page: { after: string | undefined; limit: number }) => Promise<Item[]>,
  nameOf: (item: Item) => string,
  most = Number.POSITIVE_INFINITY,
): AsyncGenerator<Item[]> {
  let after: string | undefined;
  for (let remaining = most; remaining > 0; remaining -= PAGE_ITEMS) {
    const limit = Math.min(remaining, PAGE_ITEMS);
    const page = await list({ after, limit });
    yield page;
    if (page.length < limit) return;
    after = nameOf(page.at(-1) as Item);
  }
}

/** Walks a list until a page has no cursor. A page before that can be short, or empty. */
export async function* pagesByCursor<Page extends { readonly cursor?: string }, Item>(
  list: (page: { cursor: string | undefined; limit: number }) => Promise<Page>,
  itemsOf: (page: Page) => Item[],
  most = Number.POSITIVE_INFINITY,
): AsyncGenerator<Item[]> {
  let cursor: string | undefined;
  let remaining = most;
  do {
    const page = await list({ cursor, limit: Math.min(remaining, PAGE_ITEMS) });
    const items = itemsOf(page);
    yield items;
    remaining -= items.length;
    cursor = page.cursor;
  } while (cursor !== undefined && remaining > 0);
}
