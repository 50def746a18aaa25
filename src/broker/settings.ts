import process from "node:process";
import * as v from "valibot";
import { BrokerError, quote } from "../runtime/errors.ts";
import { nearest } from "../runtime/nearest.ts";
import { formatSize, GIB, KIB, parseDuration, parseSize, type Size } from "../runtime/units.ts";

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

export function duration(): Quantity {
  return quantity(parseDuration);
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
} as const satisfies SettingTable;

export type BrokerSettings = Parsed<typeof BROKER_SETTINGS>;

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
    const result = v.safeParse(setting.schema, value, { abortPipeEarly: true });
    if (result.success) return [name, result.output];
    throw new BrokerError("invalid_setting", {
      problem: `The setting ${spell(name)} is not valid: ${result.issues[0].message}`,
    });
  });
  return Object.fromEntries(parsed);
}

export function unknownSetting(name: string, known: readonly string[]): BrokerError {
  return new BrokerError("invalid_setting", {
    problem: `There is no setting ${quote(name)}`,
    remedy: `the nearest is ${nearest(name, known)}`,
  });
}
