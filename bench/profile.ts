/** Under `--profile`, each contender's process on Bun writes a CPU profile as it ends. */
import type { ChildProcess } from "node:child_process";
import process from "node:process";

let folder: string | undefined;

export function profileInto(path: string): void {
  folder = path;
}

export const isProfiling = (): boolean => folder !== undefined;

export function contenderEnvironment(): NodeJS.ProcessEnv {
  if (folder === undefined) return process.env;
  return { ...process.env, BUN_OPTIONS: `--cpu-prof --cpu-prof-md --cpu-prof-dir=${folder}` };
}

/** A kill -9, unless that would lose the process's profile. */
export function end(child: ChildProcess, gently: () => void): void {
  if (folder === undefined) return void child.kill("SIGKILL");
  child.kill("SIGCONT");
  gently();
}
