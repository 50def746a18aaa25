/** Every client makes the same tour, on queues whose names begin with its own, and prints a line for each step. */
import { Buffer } from "node:buffer";

export const BODY = '<a href="x">&amp; é 日本 😀\r\n\t+%20 ]]></a>';

const MD5_OF_BODY = "3c75d9922fc5923541d16d8e8c550908";
const MD5_OF_ATTRIBUTES = "889231694bcca15e5116c9e6498bd304";

export const hex = (value) => Buffer.from(value).toString("hex");

export const expectedTour = (client) => [
  `url /000000000000/${client}-plain`,
  `listed /000000000000/${client}-plain`,
  "timeout 600",

  // One message with three attributes is received, made visible, received again and deleted.
  `sent ${MD5_OF_BODY} ${MD5_OF_ATTRIBUTES}`,
  `received ${hex(BODY)} ${MD5_OF_ATTRIBUTES}`,
  "attribute bytes Binary 0001ff",
  `attribute count Number.int ${hex("42")}`,
  `attribute text String ${hex("é <&>")}`,
  "again 2 same",
  "in flight 0",

  // On a FIFO queue, the third entry repeats the first one's deduplication id. One handle is garbage.
  "batch sent e0 e1 e2 e3",
  "batch received one two three",
  "batch deleted one three two",
  "batch failed bad ReceiptHandleIsInvalid sender",

  // An SDK prints the first only if it has thrown its own type for a missing queue.
  "missing AWS.SimpleQueueService.NonExistentQueue 400",
  "wrong secret SignatureDoesNotMatch 403",
];
