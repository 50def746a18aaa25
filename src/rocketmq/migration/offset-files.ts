/** How far RocketMQ has read its queues, and the groups that it knows. */
import * as v from "valibot";
import type { ConfigFiles } from "./config-files.ts";

/** The next offset to read, by queue id or by delay level. */
export type Offsets = Readonly<Record<string, number>>;

export interface Subscription {
  readonly retryMaxTimes?: number | undefined;
  readonly consumeEnable?: boolean | undefined;
}

/** A file that is one table, beside fields that are kept as they are. */
class TableFile<Value> {
  readonly #name: string;
  readonly #field: string;
  readonly #schema: v.GenericSchema<Record<string, Record<string, Value> | undefined>>;

  constructor(name: string, field: string, value: v.GenericSchema<Value>) {
    this.#name = name;
    this.#field = field;
    this.#schema = v.object({ [field]: v.optional(v.record(v.string(), value)) });
  }

  async read(config: ConfigFiles): Promise<Map<string, Value>> {
    const file = await config.read(this.#name, this.#schema);
    return new Map(Object.entries(file?.[this.#field] ?? {}));
  }

  async update(config: ConfigFiles, change: (table: Map<string, Value>) => void): Promise<void> {
    const file = await config.read(this.#name, this.#schema);
    const table = new Map(Object.entries(file?.[this.#field] ?? {}));
    const before = JSON.stringify([...table]);
    change(table);
    if (JSON.stringify([...table]) === before) return;
    await config.write(this.#name, { ...file, [this.#field]: Object.fromEntries(table) });
  }
}

const integer = v.pipe(v.number(), v.integer());

/** By `topic@group`. */
export const CONSUMER_OFFSETS: TableFile<Offsets> = new TableFile(
  "consumerOffset.json",
  "offsetTable",
  v.record(v.string(), integer),
);

export const DELAY_OFFSETS: TableFile<number> = new TableFile("delayOffset.json", "offsetTable", integer);

export const SUBSCRIPTIONS: TableFile<Subscription> = new TableFile<Subscription>(
  "subscriptionGroup.json",
  "subscriptionGroupTable",
  v.object({ retryMaxTimes: v.optional(integer), consumeEnable: v.optional(v.boolean()) }),
);
