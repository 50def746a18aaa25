import { createHash } from "node:crypto";
import { readdirSync, readFileSync, readlinkSync, statSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { BROKER_SETTINGS } from "../../src/broker/settings.ts";
import { parseSettings } from "../../src/runtime/settings.ts";
import { openBroker as openWith } from "../../src/server/open-broker.ts";
import { realDisk } from "../../src/store/disk/real-disk.ts";
import { testOnlyIf } from "./not-run.ts";
import { launch, ROOT } from "./server.ts";

export const WRITE_MODES = ["mapped", "buffered"];
export const MODES = ["sync", "async"].flatMap((flush) =>
  WRITE_MODES.map((writeMode) => ({ flush, writeMode })),
);
export const THIS_RUNTIME = process.versions.bun ? "bun" : "deno";
export const OTHER_RUNTIME = process.versions.bun ? "deno" : "bun";

const RUN_FLAGS = { bun: [], deno: ["run", "-A", "--v8-flags=--expose-gc"] };

export const linuxTest = testOnlyIf(process.platform === "linux", "It needs /proc or a system call of Linux");

export function openBroker(directory, settings = {}, dependencies = {}) {
  return openWith(directory, parseSettings(BROKER_SETTINGS, settings), dependencies);
}

/** Starts one of `programs/`. */
export function launchProgram(name, args, runtime = THIS_RUNTIME) {
  const command = [join(ROOT, "node_modules/.bin", runtime), ...RUN_FLAGS[runtime]];
  return launch([join(ROOT, "test/support/programs", `${name}.ts`), ...args], { command });
}

export async function readAll(mq, topic, queue = 0) {
  const messages = [];
  for (let offset = 0; ; ) {
    const page = await mq.read(topic, { queue, offset, limit: 1000 });
    messages.push(...page.messages);
    offset = page.nextOffset;
    if (offset >= page.maxOffset) return messages;
  }
}

/** Every name under a directory, with each file's digest and time of change. */
export function fingerprint(directory) {
  const describe = (path) => {
    const stats = statSync(path);
    return stats.isFile()
      ? `${createHash("sha1").update(readFileSync(path)).digest("hex")} ${stats.mtimeMs}`
      : "";
  };
  const names = readdirSync(directory, { recursive: true });
  return Object.fromEntries(names.map((name) => [name, describe(join(directory, name))]));
}

/** The mappings and descriptors that this process has under a directory, as the kernel sees them. */
export function heldUnder(directory) {
  const targets = readdirSync("/proc/self/fd").map((descriptor) => {
    try {
      return readlinkSync(`/proc/self/fd/${descriptor}`);
    } catch {
      return ""; // The listing's own descriptor has gone.
    }
  });
  const mappings = readFileSync("/proc/self/maps", "utf8").split("\n");
  return [...mappings, ...targets].filter((line) => line.includes(directory));
}

export function lockedBytes() {
  return Number(/VmLck:\s*(\d+) kB/.exec(readFileSync("/proc/self/status", "utf8"))[1]) * 1024;
}

/** The real disk, with each call made through `around("file.sync", path, proceed)`. `writeAndSync` counts as two. */
export function interceptedDisk(around) {
  const wrap = (target, kind, ownPath) =>
    new Proxy(target, {
      get(_, name) {
        if (typeof target[name] !== "function") return target[name];
        return (...args) => {
          const path = ownPath ?? String(args[0]);
          if (name === "writeAndSync")
            return around("file.write", path, () => around("file.sync", path, () => target[name](...args)));
          return around(`${kind}.${name}`, path, () => {
            const result = target[name](...args);
            if (name === "open") return result.then((file) => wrap(file, "file", path));
            return name === "map" || name === "memory" ? wrap(result, "mapping", path) : result;
          });
        };
      },
    });
  return wrap(realDisk, "disk");
}

export function systemError(code) {
  return Object.assign(new Error(`${code}: injected`), { code });
}
