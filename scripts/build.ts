/** Compiles the executable. */
import { mkdirSync, renameSync } from "node:fs";
import { dirname, resolve } from "node:path";
import process from "node:process";
import { buildConsole } from "./build-console.ts";
import { EXECUTABLE, ROOT, run, tool } from "./project.ts";

const ENTRY_POINTS = ["./src/cli/main.ts", "./src/store/disk/worker.ts"];

const FLAGS = [
  "--compile",
  "--format=esm",
  // src/store/disk/threads.ts finds the worker by its path from here.
  "--root=src",
  "--bytecode",
  // What is imported on demand, such as the cluster, then costs a start neither time nor memory.
  "--splitting",
  // Identifiers stay, so that a stack trace can be read.
  "--minify-syntax",
  "--minify-whitespace",
  // What lies in the folder where the broker is started must not change its settings or run as code.
  "--no-compile-autoload-dotenv",
  "--no-compile-autoload-bunfig",
];

export interface BuildOptions {
  /** One of Bun's, such as `bun-linux-arm64-musl`. The default is this machine's. */
  readonly target?: string | undefined;
  readonly outfile: string;
}

export function buildExecutable({ target, outfile }: BuildOptions): void {
  const path = resolve(outfile);
  // The rename replaces an executable that is running, and never leaves half of one.
  const staging = `${path}-${process.pid}`;
  mkdirSync(dirname(path), { recursive: true });
  buildConsole(ROOT);
  const targeted = target === undefined ? [] : [`--target=${target}`];
  run([tool("bun"), "build", ...FLAGS, ...targeted, `--outfile=${staging}`, ...ENTRY_POINTS]);
  renameSync(staging, path);
}

if (import.meta.main) {
  buildExecutable({ outfile: EXECUTABLE });
  console.log("Built dist/keelmq");
}
