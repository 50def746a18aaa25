/** Decides which records may go to a reader as they are. One that goes holds no sender's key or address. */
import { isPrivateProperty } from "../../api/record/recorded-message.ts";
import type { Message, Page } from "../../api/types.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { StoredMessage } from "./stored-message.ts";

export interface RawPage extends Omit<Page, "messages"> {
  readonly records: readonly StoredRecord[];
}

const encoder = new TextEncoder();

/**
 * Erases the private properties of these copies. False if one cannot go at all: a RocketMQ client's has that client's
 * address in it, and may be compressed. A client would take an attachment for part of the body.
 */
export function prepareToTravel(records: readonly StoredRecord[]): boolean {
  let lastPublic: StoredRecord | undefined;
  for (const record of records) {
    if (!record.isNative) return false;
    if (record.isBare || (lastPublic && record.hasPropertiesOf(lastPublic))) continue;
    if (record.attachmentBytes !== undefined) return false;
    // Damage could disguise a private property, and a renewed checksum would hide the damage.
    if (record.contentFault(false)) return false;
    if (!record.eraseProperties(isPrivateProperty)) lastPublic = record;
  }
  return true;
}

/** Undefined unless all can go as records. One that was copied forward cannot: its record names a control topic. */
export function travellingRecordsOf(topic: string, messages: readonly Message[]): StoredRecord[] | undefined {
  if (!messages.every((message) => message instanceof StoredMessage)) return undefined;
  const records = messages.map(StoredMessage.recordOf);
  const topicBytes = encoder.encode(topic);
  return records.every((record) => record.hasTopic(topicBytes)) && prepareToTravel(records)
    ? records
    : undefined;
}
