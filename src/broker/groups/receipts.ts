/** A receipt names a lease (its epoch and log offset) and a place, with a mark that only its group makes. */
import { crc32 } from "node:zlib";
import { BrokerError, quote } from "../../runtime/errors.ts";
import type { Place } from "./events.ts";
import type { Group } from "./group.ts";

const LONGEST_RECEIPT = 100;

export interface Claim {
  readonly receipt: string;
  readonly lease: string;
  readonly place: Place;
}

export function receiptOf(group: Group, lease: string, place: Place): string {
  const claim = `${lease}.${place}`;
  return `${claim}.${crc32(claim + group.secret).toString(36)}`;
}

export function claimOf(group: Group, receipt: string): Claim {
  const [lease = "", place] =
    typeof receipt === "string" && receipt.length <= LONGEST_RECEIPT ? receipt.split(".") : [];
  if (receiptOf(group, lease, Number(place)) === receipt) return { receipt, lease, place: Number(place) };
  throw new BrokerError("invalid_receipt", {
    problem: `The receipt ${quote(receipt)} is not one that the group ${group.id.group} of ${group.id.topic} gave`,
    remedy: "pass each receipt unchanged, to the group that it came from; nothing was settled",
  });
}
