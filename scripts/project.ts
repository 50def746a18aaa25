import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join, resolve } from "node:path";
import process from "node:process";

export const ROOT: string = resolve(import.meta.dirname, "..");
export const EXECUTABLE: string = join(ROOT, "dist", "keelmq");
/** Downloads and builds that are worth keeping between runs. Git ignores it. */
export const CACHE: string = join(ROOT, ".cache");

/** The pinned build of a tool, whatever is on the PATH. */
export function tool(name: "bun" | "deno" | "tsc" | "biome"): string {
  return join(ROOT, "node_modules", ".bin", name);
}

export type Runtime = "bun" | "deno";
export const RUNTIMES: readonly Runtime[] = ["bun", "deno"];
export type Command = readonly [program: string, ...args: string[]];

/** The command line that runs a script on one of the runtimes. */
export function scriptCommand(runtime: Runtime, script: string, ...args: string[]): Command {
  return [tool(runtime), ...(runtime === "deno" ? ["run", "-A"] : []), script, ...args];
}

/** Runs a program to its end and returns what it printed. A failure throws, with its output. */
export function run([program, ...args]: Command, cwd: string = ROOT, timeoutMs: number = 600_000): string {
  const result = spawnSync(program, args, {
    cwd,
    env: { ...process.env, NO_COLOR: "1", DENO_NO_UPDATE_CHECK: "1" },
    encoding: "utf8",
    timeout: timeoutMs,
    maxBuffer: 2 ** 28,
  });
  if (result.status === 0) return result.stdout;
  const reason = result.error?.message ?? `ended with ${result.signal ?? `status ${result.status}`}`;
  throw new Error(`${program} ${args.join(" ")}: ${reason}\n${result.stdout ?? ""}${result.stderr ?? ""}`);
}

/** Everything under a folder of `root`, sorted, as paths from `root`. */
export function filesUnder(root: string, folder: string): string[] {
  const names = readdirSync(join(root, folder), { recursive: true, encoding: "utf8" });
  return names.map((name) => join(folder, name)).sort();
}
