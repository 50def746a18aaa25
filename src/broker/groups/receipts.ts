/** A receipt is a lease (its epoch and log offset), a position, and a checksum that only its group can make. */
import { crc32 } from "node:zlib";
import { ASCII_ZERO } from "../../api/record/fields.ts";
import { BrokerError, quote } from "../../runtime/errors.ts";
import type { QueuePosition } from "./events.ts";
import type { Group } from "./group.ts";

const LONGEST_RECEIPT = 100;

export interface Claim {
  readonly receipt: string;
  readonly lease: string;
  readonly position: QueuePosition;
}

/** Receipts come and go in runs from one lease, so what they share is worked out once. */
let last = { secret: "", lease: "", prefix: ".", seed: 0 };

function leaseOf({ secret }: Group, lease: string): typeof last {
  if (last.lease !== lease || last.secret !== secret)
    last = { secret, lease, prefix: `${lease}.`, seed: crc32(lease + secret) };
  return last;
}

/** Catches a receipt that was altered or went to the wrong group. It is no access control. */
function checksumOf(seed: number, position: QueuePosition): number {
  const low = Math.imul(seed ^ position, 0x85ebca6b);
  const mixed = Math.imul(low ^ (low >>> 15) ^ (position / 2 ** 32), 0xc2b2ae35);
  return (mixed ^ (mixed >>> 16)) & 0x7fffffff;
}

export function receiptOf(group: Group, lease: string, position: QueuePosition): string {
  const { prefix, seed } = leaseOf(group, lease);
  return `${prefix}${position}.${checksumOf(seed, position)}`;
}

export function claimOf(group: Group, receipt: string): Claim {
  const text = typeof receipt === "string" && receipt.length <= LONGEST_RECEIPT ? receipt : "";
  const { lease, prefix, seed } = leaseOf(
    group,
    text.startsWith(last.prefix) ? last.lease : text.slice(0, text.indexOf(".")),
  );
  const checksumAt = text.indexOf(".", prefix.length) + 1;
  const position = numberIn(text, prefix.length, checksumAt - 1);
  if (!Number.isNaN(position) && checksumOf(seed, position) === numberIn(text, checksumAt, text.length))
    return { receipt, lease, position };
  throw new BrokerError("invalid_receipt", {
    problem: `The receipt ${quote(receipt)} is not one that the group ${group.id.group} of ${group.id.topic} gave`,
    remedy: "pass each receipt unchanged, to the group that it came from; nothing was settled",
  });
}

/** NaN unless the range holds a whole number. A message whose first record has gone has a position below 0. */
function numberIn(text: string, from: number, to: number): number {
  if (text[from] === "-" && text[from + 1] !== "-") return -numberIn(text, from + 1, to);
  let value = from < to ? 0 : Number.NaN;
  for (let at = from; at < to; at++) {
    const digit = text.charCodeAt(at) - ASCII_ZERO;
    value = digit >= 0 && digit <= 9 ? value * 10 + digit : Number.NaN;
  }
  return value;
}
