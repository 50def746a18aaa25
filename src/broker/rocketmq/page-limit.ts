/** Pages are filled by stored size. These end one early where decompressing would take it past the limit. */
import { LIMITS } from "../../client/limits.ts";
import type { Found, Message, Page } from "../../client/types.ts";
import { cursorAt, type Epoch } from "../../store/log/epochs.ts";
import { StoredMessage } from "../stored-message.ts";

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
  let bytes = 0;
  const over = messages.findIndex((message, index) => {
    bytes += message.body.length;
    return index > 0 && bytes > LIMITS.pageBytes;
  });
  return over === -1 ? messages.length : over;
}
