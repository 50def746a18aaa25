import process from "node:process";
import { type Command, Option } from "commander";
import * as v from "valibot";
import { BROKER_SETTINGS } from "../broker/settings.ts";
import { CLUSTER_SETTINGS } from "../cluster/settings.ts";
import { HTTP_SETTINGS } from "../http/settings.ts";
import { urlMistake, withoutMistake } from "../runtime/addresses.ts";
import { quote } from "../runtime/errors.ts";
import {
  choice,
  filled,
  type Parsed,
  parseSettings,
  type Setting,
  type SettingTable,
} from "../runtime/settings.ts";
import { PROTOCOL_SETTINGS } from "../server/protocols.ts";
import { flagOf, type Given, variableOf } from "./spelling.ts";
import { warn } from "./terminal.ts";
import { mistakenVariables, ownVariable } from "./variables.ts";

export const STORE_SETTINGS = {
  dir: { schema: filled, placeholder: "DIR", default: "./keelmq-data", help: "the store's directory" },
} as const satisfies SettingTable;

export const LOG_SETTINGS = {
  logLevel: {
    schema: choice("debug", "info", "warning", "error"),
    placeholder: "debug|info|warning|error",
    default: "info",
    help: "the least serious events that are logged",
  },
  logFormat: {
    schema: choice("text", "json"),
    placeholder: "text|json",
    default: "text",
    help: "log a line of text for each event, or a line of JSON",
  },
} as const satisfies SettingTable;

export const SERVE_SETTINGS = {
  ...STORE_SETTINGS,
  ...HTTP_SETTINGS,
  ...BROKER_SETTINGS,
  ...CLUSTER_SETTINGS,
  ...PROTOCOL_SETTINGS,
  ...LOG_SETTINGS,
} as const satisfies SettingTable;

export const CLIENT_SETTINGS = {
  url: {
    schema: v.pipe(filled, withoutMistake(urlMistake)),
    placeholder: "URL",
    default: `http://${HTTP_SETTINGS.host.default}:${HTTP_SETTINGS.port.default}`,
    help: "the broker's address, or several of a cluster's between commas",
  },
  token: { ...HTTP_SETTINGS.token, help: "the token to show the broker" },
} as const satisfies SettingTable;

/**
 * The settings that a variable or the file can give. One environment and one file may serve several
 * commands, so each accepts those of all.
 */
const SHARED: SettingTable = { ...CLIENT_SETTINGS, ...SERVE_SETTINGS };
const VARIABLES = [...Object.keys(SHARED), "config"].map(variableOf);

interface Flag extends Setting {
  /** No variable or file gives it, though a shared setting may have the same name. */
  readonly flagOnly?: boolean;
  /** Gives a switch a `--no-` form, with this help. */
  readonly helpWhenOff?: string;
}

export type FlagTable = Readonly<Record<string, Flag>>;

/** Gives a command a flag for each setting, and returns the function that reads them once it runs. */
export function addSettings<Table extends FlagTable>(command: Command, table: Table): () => Parsed<Table> {
  for (const [name, setting] of Object.entries(table)) addFlag(command, name, setting);
  command.option(
    "--config <FILE>",
    "a TOML file of settings, below flags and variables (env: KEELMQ_CONFIG)",
  );
  let inFile = new Map<string, Given>();
  command.hook("preAction", async () => {
    warnOfMistakenVariables();
    const file = command.opts().config ?? (process.env.KEELMQ_CONFIG || undefined);
    if (file !== undefined) inFile = await (await import("./config-file.ts")).readConfig(file, SHARED);
  });
  return () => {
    const given = new Map(
      Object.entries(table).map(([name, setting]) => [
        name,
        inFlag(command, name) ??
          (setting.flagOnly ? undefined : (inVariable(name, setting) ?? inFile.get(name))),
      ]),
    );
    const values = Object.fromEntries([...given].map(([name, found]) => [name, found?.value]));
    return parseSettings(table, values, (name) => given.get(name)?.spelling ?? flagOf(name));
  };
}

function addFlag(command: Command, name: string, setting: Flag): void {
  const isShared = name in SHARED && !setting.flagOnly;
  const notes = [
    ...(setting.repeatable ? ["repeatable"] : []),
    ...(String(setting.default || "") ? [`default: ${setting.default}`] : []),
    ...(isShared ? [`env: ${variableOf(name)}`] : []),
  ];
  const flag = setting.placeholder ? `${flagOf(name)} <${setting.placeholder}>` : flagOf(name);
  const help = notes.length > 0 ? `${setting.help} (${notes.join(", ")})` : setting.help;
  if (setting.repeatable) command.option(flag, help, (value, all: string[] = []) => [...all, value]);
  else command.option(flag, help);
  if (setting.helpWhenOff) command.option(`--no${flag.slice(1)}`, setting.helpWhenOff);
  // A flag must be able to turn off what a variable or the file turned on.
  if (!setting.placeholder && isShared) command.addOption(new Option(`--no${flag.slice(1)}`).hideHelp());
}

function warnOfMistakenVariables(): void {
  for (const [given, meant] of mistakenVariables(process.env, VARIABLES))
    warn(`There is no setting ${quote(given)}, so it is ignored; the nearest is ${meant}`);
}

function inFlag(command: Command, name: string): Given | undefined {
  const value = command.opts()[name];
  return value === undefined ? undefined : { value, spelling: flagOf(name) };
}

function inVariable(name: string, { repeatable }: Setting): Given | undefined {
  const spelling = variableOf(name);
  const text = ownVariable(process.env, spelling);
  if (!text) return undefined;
  return { value: repeatable ? (text.match(/[^,\s]+/g) ?? []) : text, spelling };
}
