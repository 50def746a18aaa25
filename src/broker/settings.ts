import process from "node:process";
import * as v from "valibot";
import { BrokerError, quote } from "../runtime/errors.ts";
import { nearest } from "../runtime/nearest.ts";
import {
  type Duration,
  formatSize,
  GIB,
  KIB,
  parseDuration,
  parseSize,
  type Size,
} from "../runtime/units.ts";
import type { StoreOptions } from "../store/store.ts";

type Quantity = v.GenericSchema<string | number, number>;

function quantity(parse: (value: string | number, name: string) => number): Quantity {
  return v.pipe(
    v.union([v.string(), v.number()], "it must be a string or a number"),
    v.rawTransform(({ dataset, addIssue, NEVER }) => {
      try {
        return parse(dataset.value, "it");
      } catch (error) {
        if (!(error instanceof BrokerError)) throw error;
        addIssue({ message: error.message });
        return NEVER;
      }
    }),
  );
}

export function duration(minMs = 0): Quantity {
  return v.pipe(quantity(parseDuration), v.minValue(minMs, `it is too short; give at least ${minMs}ms`));
}

export function wholeNumber(min: number, max?: number): Quantity {
  const range = max === undefined ? `of ${min} or more` : `from ${min} to ${max}`;
  return quantity((value) => {
    const number = /^\d+$/.test(String(value)) ? Number(value) : Number.NaN;
    if (number >= min && number <= (max ?? Number.MAX_SAFE_INTEGER)) return number;
    throw new BrokerError("invalid_setting", {
      problem: `it is ${quote(value)}`,
      remedy: `give a whole number ${range}`,
    });
  });
}

const EVERY_HOUR = Array.from({ length: 24 }, (_, hour) => hour);

function hours(): v.GenericSchema<string | number, number[]> {
  const listed = (text: string): number[] =>
    text.split(/[;,]/).map((hour) => (/^\s*\d+\s*$/.test(hour) ? Number(hour) : -1));
  return v.pipe(
    v.union([v.string(), v.number()], "it must be a string or a number"),
    v.transform((value) => (/^(any|\*)$/i.test(String(value)) ? EVERY_HOUR : listed(String(value)))),
    v.check(
      (list) => list.every((hour) => EVERY_HOUR.includes(hour)),
      'it is not a list of hours; write it like 04, "04;16" or any',
    ),
  );
}

export function size(minBytes: number, maxBytes: number = Number.MAX_SAFE_INTEGER): Quantity {
  return v.pipe(
    quantity(parseSize),
    v.minValue(minBytes, `it is too small; give at least ${formatSize(minBytes)}`),
    v.maxValue(maxBytes, `it is too large; give at most ${formatSize(maxBytes)}`),
  );
}

export function choice<const T extends string>(...choices: T[]): v.GenericSchema<string, T> {
  return v.pipe(
    v.string(`it must be one of ${choices.join(", ")}`),
    v.toLowerCase(),
    v.picklist(choices, (issue) => `it is ${quote(issue.input)}; choose one of ${choices.join(", ")}`),
  );
}

const SWITCH_WORDS = new Map(Object.entries({ true: true, false: false, 1: true, 0: false }));

/** On or off. A variable can only be text, so "true", "false", "1" and "0" count too. */
export function toggle(): v.GenericSchema<boolean> {
  return v.pipe(
    v.unknown(),
    v.transform((value) => SWITCH_WORDS.get(String(value).toLowerCase())),
    v.boolean("it must be true or false"),
  ) as v.GenericSchema<boolean>;
}

export interface Setting<Input = unknown, Output = unknown> {
  readonly schema: v.GenericSchema<Input, Output>;
  /** Stands for the value in the help, as `SIZE` does. A switch has none. */
  readonly placeholder?: string;
  readonly default?: Input;
  /** The schema takes an array: from a repeated flag, a variable with commas, or an array in the file. */
  readonly repeatable?: boolean;
  /** The value is left out of errors. */
  readonly secret?: boolean;
  readonly help: string;
}

export type SettingTable = Readonly<Record<string, Setting>>;

export type Parsed<Table extends SettingTable> = {
  readonly [Name in keyof Table]:
    | v.InferOutput<Table[Name]["schema"]>
    | (Table[Name] extends { default: unknown } ? never : undefined);
};

/** What a broker can be told. Flags, variables, the settings file, the help and `open` all come from here. */
export const BROKER_SETTINGS = {
  flush: {
    schema: choice("sync", "async"),
    placeholder: "sync|async",
    default: "sync",
    help: "acknowledge after the disk has flushed, or before",
  },
  writeMode: {
    schema: choice("mapped", "buffered"),
    placeholder: "mapped|buffered",
    // APFS is copy-on-write, where no reservation keeps a mapped write from SIGBUS on a full disk.
    default: process.platform === "darwin" ? "buffered" : "mapped",
    help: "append into the mapping, or through a write buffer (for copy-on-write file systems)",
  },
  warm: {
    schema: toggle(),
    default: false,
    help: "allocate each whole segment ahead and lock it in memory",
  },
  segmentSize: {
    schema: size(4 * KIB, GIB),
    placeholder: "SIZE",
    help: "size of a log segment in a new store (1GiB); an existing store keeps its own",
  },
  maxPending: {
    schema: size(4 * KIB, GIB),
    placeholder: "SIZE",
    default: "64MiB",
    help: "how much may wait for the disk before sends are held back, then refused as overloaded",
  },
  retention: {
    schema: duration(1),
    placeholder: "DURATION",
    help: "how long messages are kept, consumed or not (72h); the store remembers it",
  },
  deleteWhen: {
    schema: hours(),
    placeholder: "HOURS",
    default: "04",
    help: 'the local hours in which expired segments are deleted, such as 04, "04;16" or any',
  },
  maxSize: {
    schema: size(64 * KIB),
    placeholder: "SIZE",
    help: "the store is full when it takes more disk than this",
  },
  minFree: {
    schema: size(0),
    placeholder: "SIZE",
    help: "the store is full when its volume has less free than this (1GiB, or 5% if that is less)",
  },
  whenFull: {
    schema: choice("refuse", "drop-oldest"),
    placeholder: "refuse|drop-oldest",
    default: "refuse",
    help: "when deleting what has expired is not enough: refuse sends, or delete unexpired messages",
  },
  keepUnconsumed: {
    schema: toggle(),
    help: "never delete a message that some group has yet to settle; the store remembers it until --no-keep-unconsumed",
  },
  maxHeld: {
    schema: size(0),
    placeholder: "SIZE",
    help: "quota for delayed and prepared messages and old retries and dead letters (1GiB, or a quarter of the store)",
  },
  dedupWindow: {
    schema: duration(1),
    placeholder: "DURATION",
    default: "24h",
    help: "how long an idempotency key is remembered",
  },
  transactionTimeout: {
    schema: duration(1),
    placeholder: "DURATION",
    default: "15m",
    help: "how long a prepared message may stay open before it is rolled back",
  },
  cleanDelay: {
    schema: duration(),
    placeholder: "DURATION",
    default: "60s",
    help: "from the start to the cleaner's first run",
  },
  cleanInterval: {
    schema: duration(1),
    placeholder: "DURATION",
    default: "10s",
    help: "between the cleaner's runs",
  },
  cleanBatch: {
    schema: wholeNumber(1),
    placeholder: "COUNT",
    default: 10,
    help: "the most segments that one run deletes",
  },
  cleanPause: {
    schema: duration(),
    placeholder: "DURATION",
    default: "100ms",
    help: "between two deletions",
  },
  forceAfter: {
    schema: duration(),
    placeholder: "DURATION",
    default: "120s",
    help: "how long a reader may hold on to a segment that is due for deletion",
  },
} as const satisfies SettingTable;

export type BrokerSettings = Parsed<typeof BROKER_SETTINGS>;

export function storeOptionsOf(settings: BrokerSettings): StoreOptions {
  const { flush, writeMode, warm, whenFull, cleanBatch } = settings;
  return {
    flush,
    writeMode,
    warm,
    whenFull,
    cleanBatch,
    segmentBytes: settings.segmentSize,
    maxPendingBytes: settings.maxPending,
    retentionMs: settings.retention,
    deleteHours: settings.deleteWhen,
    maxSizeBytes: settings.maxSize,
    minFreeBytes: settings.minFree,
    cleanDelayMs: settings.cleanDelay,
    cleanIntervalMs: settings.cleanInterval,
    cleanPauseMs: settings.cleanPause,
    forceAfterMs: settings.forceAfter,
  };
}

export interface BrokerOptions {
  /** `"sync"` (the default) acknowledges after the disk has flushed; `"async"` before. */
  readonly flush?: "sync" | "async" | undefined;
  /** `"buffered"` is for copy-on-write file systems. The default is `"mapped"`, except on macOS. */
  readonly writeMode?: "mapped" | "buffered" | undefined;
  /** Allocate each whole segment ahead and lock it in memory. */
  readonly warm?: boolean | undefined;
  /** For a new store; the default is 1 GiB. An existing store keeps its own. */
  readonly segmentSize?: Size | undefined;
  /** How much may wait for the disk before sends are held back. The default is 64 MiB. */
  readonly maxPending?: Size | undefined;
  /** How long messages are kept, consumed or not. The store remembers it; a new one's is 72 hours. */
  readonly retention?: Duration | undefined;
  /** The local hours in which expired segments are deleted: `"04"` (the default), `"04;16"` or `"any"`. */
  readonly deleteWhen?: string | number | undefined;
  /** The store is full when it takes more disk than this. */
  readonly maxSize?: Size | undefined;
  /** The store is full when its volume has less free than this: by default 1 GiB, or 5 % if that is less. */
  readonly minFree?: Size | undefined;
  /** When deleting what has expired is not enough. The default is `"refuse"`. */
  readonly whenFull?: "refuse" | "drop-oldest" | undefined;
  /** Never delete a message that some group has yet to settle. The store remembers it until it is `false`. */
  readonly keepUnconsumed?: boolean | undefined;
  /** The quota for what is copied forward past retention: 1 GiB, or a quarter of the store if that is less. */
  readonly maxHeld?: Size | undefined;
  /** How long an idempotency key is remembered: 24 hours, and never longer than its message. */
  readonly dedupWindow?: Duration | undefined;
  /** How long a prepared message may stay open before it is rolled back: 15 minutes. */
  readonly transactionTimeout?: Duration | undefined;
  /** From the start to the cleaner's first run: 60 s. */
  readonly cleanDelay?: Duration | undefined;
  /** Between the cleaner's runs: 10 s. */
  readonly cleanInterval?: Duration | undefined;
  /** The most segments that one run deletes: 10. */
  readonly cleanBatch?: number | undefined;
  /** Between two deletions: 100 ms. */
  readonly cleanPause?: Duration | undefined;
  /** How long a reader may hold on to a segment that is due for deletion: 120 s. */
  readonly forceAfter?: Duration | undefined;
}

/** `spell` turns a setting's name into what the user wrote, such as `--segment-size`. */
export function parseSettings<Table extends SettingTable>(
  table: Table,
  given: object,
  spell: (name: string) => string = (name) => name,
): Parsed<Table> {
  const values = new Map(Object.entries(given));
  const names = Object.keys(table);
  for (const name of values.keys()) {
    if (!names.includes(name)) throw unknownSetting(spell(name), names.map(spell));
  }
  const parsed = Object.entries(table).map(([name, setting]) => {
    const value = values.get(name) ?? setting.default;
    if (value === undefined) return [name, undefined];
    const input = setting.repeatable ? [value].flat() : value;
    const result = v.safeParse(setting.schema, input, { abortPipeEarly: true });
    if (result.success) return [name, result.output];
    const [issue] = result.issues;
    throw new BrokerError("invalid_setting", {
      problem: `The setting ${spell(name)} is not valid: ${setting.secret ? withoutValue(issue) : issue.message}`,
    });
  });
  return Object.fromEntries(parsed);
}

/** A message can hold its input in three ways: as it is, as Valibot shows it, or through `quote`. */
function withoutValue({ message, input, received }: v.BaseIssue<unknown>): string {
  const reveals = [quote(input), received, String(input)].some(
    (shown) => shown.length > 2 && message.includes(shown),
  );
  return reveals ? "its value is secret, and is not shown; see --help for its form" : message;
}

export function unknownSetting(name: string, known: readonly string[]): BrokerError {
  return new BrokerError("invalid_setting", {
    problem: `There is no setting ${quote(name)}`,
    remedy: `the nearest is ${nearest(name, known)}`,
  });
}
