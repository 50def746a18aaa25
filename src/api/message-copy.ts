import type { BatchMessage, Message } from "./message-types.ts";

/** What to send, for a copy of a message in another topic. */
export function copyOfMessage(message: Message, properties: Readonly<Record<string, string>>): BatchMessage {
  const { body, keys, tag, orderKey, priority, contentType, attachment } = message;
  return { body, keys, tag, orderKey, priority, contentType, attachment, properties };
}
