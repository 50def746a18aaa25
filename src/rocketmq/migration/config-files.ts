/** RocketMQ's `config/*.json`: JSON as fastjson writes it, with no quotes round a key that is an integer. */
import { join } from "node:path";
import * as v from "valibot";
import { BrokerError, messageOf } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import type { StorePaths } from "../../store/directory.ts";
import type { Disk } from "../../store/disk/disk.ts";
import { makeDirectories, readFile, replaceFile } from "../../store/disk/files.ts";
import { configDirectory } from "../../store/recovery/takeover.ts";

const log = logger("broker", "rocketmq");

/** Strings are matched too, so that nothing inside one is taken for a key. */
const BARE_KEY = /"(?:[^"\\]|\\.)*"|(?<=[{,]\s*)(-?\d+)(?=\s*:)/g;
/** In an offset table. A topic or group that is named with digits has an object for its value. */
const QUOTED_KEY = /^(\t+)"(-?\d+)"(?=: -?\d)/gm;

const { rawJSON } = JSON as unknown as { rawJSON(text: string): unknown };

/** A Java long that no number can hold is kept as its text, to be written back unchanged. */
function keepLongs(_key: string, value: unknown, context?: { source?: string }): unknown {
  const inexact = Number.isInteger(value) && !Number.isSafeInteger(value);
  return inexact && context?.source ? rawJSON(context.source) : value;
}

export function parseFastjson(text: string): unknown {
  return JSON.parse(
    text.replace(BARE_KEY, (match, key?: string) => (key ? `"${key}"` : match)),
    keepLongs,
  );
}

export function formatFastjson(value: unknown): string {
  return JSON.stringify(value, undefined, "\t").replace(QUOTED_KEY, "$1$2");
}

export class ConfigFiles {
  readonly #disk: Disk;
  readonly #directory: string;

  constructor(disk: Disk, paths: StorePaths) {
    this.#disk = disk;
    this.#directory = configDirectory(paths);
  }

  /**
   * The file or, if that is missing or unsound, its `.bak`. Undefined if neither has any content. The schema
   * only checks, so fields that it does not name are kept.
   */
  async read<T>(name: string, schema: v.GenericSchema<T>): Promise<T | undefined> {
    const file = join(this.#directory, name);
    let fault: string | undefined;
    for (const path of [file, `${file}.bak`]) {
      const text = new TextDecoder().decode(await readFile(this.#disk, path));
      if (text.trim() === "") continue;
      try {
        const value = parseFastjson(text);
        v.assert(schema, value);
        if (path !== file) log.warn("{file} is missing or unsound; read its .bak instead", { file });
        return value;
      } catch (error) {
        fault ??= `${path} cannot be read (${messageOf(error)})`;
      }
    }
    if (fault === undefined) return undefined;
    throw new BrokerError("store_damaged", {
      problem: `RocketMQ's ${fault}`,
      remedy: "correct it, or remove it and its .bak to go without",
      details: { file },
    });
  }

  /** The `.bak` gets the same content: an older one could bring back what has been deleted. */
  async write(name: string, value: object): Promise<void> {
    const file = join(this.#directory, name);
    const text = formatFastjson(value);
    await makeDirectories(this.#disk, this.#directory);
    for (const path of [file, `${file}.bak`]) await replaceFile(this.#disk, path, text);
  }
}
