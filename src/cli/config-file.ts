/** Reads the file of `--config`. Loaded only when there is one, since it brings the TOML parser. */
import { createReadStream } from "node:fs";
import { dirname, resolve } from "node:path";
import { buffer } from "node:stream/consumers";
import { parse, TomlError } from "smol-toml";
import { BrokerError, messageOf, quote } from "../runtime/errors.ts";
import { nearest } from "../runtime/nearest.ts";
import type { Setting, SettingTable } from "../runtime/settings.ts";
import { formatSize, MIB } from "../runtime/units.ts";
import { type Given, keyOf } from "./spelling.ts";

const LARGEST_BYTES = MIB;

/** The file's values, by the name of their setting. */
export async function readConfig(file: string, table: SettingTable): Promise<Map<string, Given>> {
  const names = new Map(Object.keys(table).map((name) => [folded(name), name]));
  const values = new Map<string, Given>();
  for (const [key, value] of Object.entries(parsed(file, await textOf(file)))) {
    if (typeof value === "object" && !Array.isArray(value) && !(value instanceof Date)) {
      throw invalid(file, `has the table ${quote(key)}`, "write each setting at the top level");
    }
    const name = names.get(folded(key));
    if (name === undefined) {
      const known = Object.keys(table).map(keyOf);
      throw invalid(file, `has an unknown setting ${quote(key)}`, `the nearest is ${nearest(key, known)}`);
    }
    if (values.has(name)) throw invalid(file, `sets ${keyOf(name)} twice`, "keep one");
    values.set(name, { value: anchored(file, table[name], value), spelling: `${key} in ${quote(file)}` });
  }
  return values;
}

/** `segment-size`, `segment_size` and `segmentSize` are one key. */
function folded(key: string): string {
  return key.replace(/[-_]/g, "").toLowerCase();
}

/** Paths start at the file's folder, so that one file means one store wherever the command is run. */
function anchored(file: string, setting: Setting | undefined, value: unknown): unknown {
  const isPath = setting?.placeholder === "DIR" || setting?.placeholder === "FILE";
  return isPath && typeof value === "string" && value !== "" ? resolve(dirname(file), value) : value;
}

async function textOf(file: string): Promise<string> {
  const bytes = await buffer(createReadStream(file, { end: LARGEST_BYTES })).catch((error: unknown) => {
    throw invalid(file, `cannot be read: ${messageOf(error)}`, "give --config a TOML file");
  });
  if (bytes.length > LARGEST_BYTES) {
    throw invalid(file, `is larger than ${formatSize(LARGEST_BYTES)}`, "give --config a TOML file");
  }
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw invalid(file, "is not UTF-8, as TOML must be", "save it as UTF-8");
  }
}

function parsed(file: string, text: string): Record<string, unknown> {
  try {
    return parse(text);
  } catch (error) {
    if (!(error instanceof TomlError)) throw error;
    // The rest of the message shows the lines around the fault, and one of them may hold a token.
    const reason = error.message.split("\n")[0]?.replace("Invalid TOML document: ", "");
    throw invalid(
      file,
      `is not valid TOML at line ${error.line}, column ${error.column}: ${reason}`,
      'write each setting like port = 7480 or retention = "7d"',
    );
  }
}

function invalid(file: string, problem: string, remedy: string): BrokerError {
  return new BrokerError("invalid_setting", {
    problem: `The settings file ${quote(file)} ${problem}`,
    remedy,
  });
}
