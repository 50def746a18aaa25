/** Pages are filled by stored size. These end one early where decompressing would take it past the limit. */
import { LIMITS } from "../../api/limits.ts";
import type { Found, Message, Page } from "../../api/types.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { cursorAt, type Epoch } from "../../store/log/epochs.ts";
import { bodyOf, isCompressed, StoredMessage } from "./stored-message.ts";

/** The room in one page. A compressed body counts as it will be delivered. */
export class PageBudget {
  #bytes = 0;
  #isFull = false;

  /** Once it has refused a record it takes no other, so that none is delivered out of turn. */
  get isFull(): boolean {
    return this.#isFull;
  }

  /** Counts a record in, if it fits. The first always does. */
  admit(record: StoredRecord): boolean {
    const bytes = isCompressed(record) ? Math.max(record.size, bodyOf(record).length) : record.size;
    this.#isFull ||= this.#bytes > 0 && this.#bytes + bytes > LIMITS.pageBytes;
    this.#bytes += bytes;
    return !this.#isFull;
  }
}

export function limitPage(page: Page): Page {
  const count = countWithinLimit(page.messages);
  const next = page.messages[count];
  return next ? { ...page, messages: page.messages.slice(0, count), nextOffset: next.offset } : page;
}

export function limitFound(found: Found, epochs: readonly Epoch[]): Found {
  const count = countWithinLimit(found.messages);
  const next = found.messages[count];
  if (!next) return found;
  const { logOffset } = StoredMessage.recordOf(next);
  return { messages: found.messages.slice(0, count), cursor: cursorAt(epochs, logOffset) };
}

function countWithinLimit(messages: readonly Message[]): number {
  if (!messages.some(StoredMessage.isCompressed)) return messages.length;
  const budget = new PageBudget();
  const over = messages.findIndex((message) => !budget.admit(StoredMessage.recordOf(message)));
  return over === -1 ? messages.length : over;
}
