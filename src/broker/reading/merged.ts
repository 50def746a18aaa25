import type { StoredRecord } from "../../store/format/record.ts";

/** Two searches as one. Both must go in the log's order, or both against it. */
export async function* merged(
  one: AsyncGenerator<StoredRecord>,
  other: AsyncGenerator<StoredRecord>,
  newestFirst: boolean,
): AsyncGenerator<StoredRecord> {
  let next = await other.next();
  for await (const record of one) {
    for (; !next.done && next.value.logOffset < record.logOffset !== newestFirst; next = await other.next())
      yield next.value;
    yield record;
  }
  for (; !next.done; next = await other.next()) yield next.value;
}
