import process from "node:process";
import type { Command } from "commander";
import * as v from "valibot";
import {
  BROKER_SETTINGS,
  type Parsed,
  parseSettings,
  type SettingTable,
  toggle,
  unknownSetting,
  wholeNumber,
} from "../broker/settings.ts";

const filled = v.pipe(v.string(), v.nonEmpty("it is empty; give a value"));

export const STORE_SETTINGS = {
  dir: { schema: filled, placeholder: "DIR", default: "./keelmq-data", help: "the store's directory" },
} as const satisfies SettingTable;

export const SERVE_SETTINGS = {
  ...STORE_SETTINGS,
  host: { schema: filled, placeholder: "HOST", default: "127.0.0.1", help: "the address to listen on" },
  port: {
    schema: wholeNumber(0, 65535),
    placeholder: "PORT",
    default: "7480",
    help: "the port to listen on; 0 picks a free one",
  },
  insecure: {
    schema: toggle(),
    default: false,
    help: "allow an address other than loopback, where anyone who reaches it can read and send",
  },
  ...BROKER_SETTINGS,
} as const satisfies SettingTable;

export const CLIENT_SETTINGS = {
  url: { schema: filled, placeholder: "URL", default: "http://127.0.0.1:7480", help: "the broker's address" },
} as const satisfies SettingTable;

/** One environment may serve several commands, so each accepts the variables of all. */
const VARIABLES = Object.keys({ ...SERVE_SETTINGS, ...CLIENT_SETTINGS }).map(variableOf);

function flagOf(name: string): string {
  return `--${name.replace(/[A-Z]/g, "-$&").toLowerCase()}`;
}

function variableOf(name: string): string {
  return `KEELMQ_${name.replace(/[A-Z]/g, "_$&").toUpperCase()}`;
}

/** Gives a command a flag for each setting, and returns the function that reads them once it runs. */
export function addSettings<Table extends SettingTable>(command: Command, table: Table): () => Parsed<Table> {
  for (const [name, setting] of Object.entries(table)) {
    const notes = [
      ...(setting.default ? [`default: ${setting.default}`] : []),
      ...(VARIABLES.includes(variableOf(name)) ? [`env: ${variableOf(name)}`] : []),
    ];
    const flag = setting.placeholder ? `${flagOf(name)} <${setting.placeholder}>` : flagOf(name);
    const help = notes.length > 0 ? `${setting.help} (${notes.join(", ")})` : setting.help;
    if (setting.repeatable) command.option(flag, help, (value, all: string[] = []) => [...all, value]);
    else command.option(flag, help);
  }
  return () => readSettings(table, command.opts());
}

function readSettings<Table extends SettingTable>(
  table: Table,
  flags: Record<string, unknown>,
): Parsed<Table> {
  const stray = Object.keys(process.env).find(
    (name) => name.startsWith("KEELMQ_") && !VARIABLES.includes(name),
  );
  if (stray !== undefined) throw unknownSetting(stray, VARIABLES);
  // An empty variable counts as unset, since that is how compose files and unit files leave one out.
  const variable = (name: string): string | string[] | undefined => {
    const text = process.env[variableOf(name)] || undefined;
    return table[name]?.repeatable ? text?.split(",").map((part) => part.trim()) : text;
  };
  const given = Object.keys(table).map((name) => [name, flags[name] ?? variable(name)]);
  const spell = (name: string): string => (name in flags ? flagOf(name) : variableOf(name));
  return parseSettings(table, Object.fromEntries(given), spell);
}
