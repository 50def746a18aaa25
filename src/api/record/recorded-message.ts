import { BaseMessage, definePlainFields } from "../message.ts";
import { MESSAGE_FIELDS, PLAIN_FIELDS } from "../message-fields.ts";
import { isReservedProperty, keysOf, PROPERTY, type Properties } from "./properties.ts";

/** The reserved properties that a reader sees as fields of a message, and the checksum. */
const SHOWN: ReadonlySet<string> = new Set([
  ...PLAIN_FIELDS.map((name) => PROPERTY[name]),
  PROPERTY.id,
  PROPERTY.keys,
  PROPERTY.dueAt,
  PROPERTY.checksum,
]);

/** Whether a property is kept from readers, as an idempotency key is. */
export function isPrivateProperty(name: string): boolean {
  return !SHOWN.has(name) && isReservedProperty(name);
}

/** A symbol, so that users' code does not come upon the private properties. */
export const RECORD_PROPERTIES: unique symbol = Symbol("the record's properties");

/**
 * A message whose fields are its record's properties, in the broker or in a client. An attachment is not one, so
 * the broker overrides that field, and gives no client a record that has one.
 */
export abstract class RecordedMessage extends BaseMessage {
  static {
    definePlainFields(RecordedMessage.prototype, (name) => {
      const property = PROPERTY[name];
      const isText = MESSAGE_FIELDS[name].kind === "text";
      return function () {
        const stored = this[RECORD_PROPERTIES]().get(property);
        return isText || stored === undefined ? stored : Number(stored);
      };
    });
  }

  abstract [RECORD_PROPERTIES](): Properties;

  get dueAt(): number | undefined {
    const dueAt = this[RECORD_PROPERTIES]().get(PROPERTY.dueAt);
    return dueAt === undefined ? undefined : Number(dueAt);
  }

  get keys(): readonly string[] {
    return keysOf(this[RECORD_PROPERTIES]());
  }

  get properties(): Readonly<Record<string, string>> {
    return Object.fromEntries([...this[RECORD_PROPERTIES]()].filter(([name]) => !isReservedProperty(name)));
  }
}
