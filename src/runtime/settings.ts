/** Settings as data: the schemas that they are made of, and the parsing of a table of them. */
import * as v from "valibot";
import { BrokerError, quote } from "./errors.ts";
import { unknownName } from "./nearest.ts";
import { formatSize, parseDuration, parseSize } from "./units.ts";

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

export const filled = v.pipe(v.string("it must be a string"), v.nonEmpty("it is empty; give a value"));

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

export function hours(): v.GenericSchema<string | number, number[]> {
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

/** `spell` turns a setting's name into what the user wrote, such as `--segment-size`. */
export function parseSettings<Table extends SettingTable>(
  table: Table,
  given: object,
  spell: (name: string) => string = (name) => name,
): Parsed<Table> {
  const values = new Map(Object.entries(given));
  const names = Object.keys(table);
  for (const name of values.keys()) {
    if (!names.includes(name)) throw unknownName("setting", spell(name), names.map(spell));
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
