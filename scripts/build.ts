/** Compiles the executable. */
import { mkdirSync, renameSync } from "node:fs";
import { dirname } from "node:path";
import process from "node:process";
import { EXECUTABLE, run, tool } from "./project.ts";

const ENTRY_POINTS = ["./src/cli/main.ts", "./src/store/disk/worker.ts"];

const FLAGS = [
  "--compile",
  "--format=esm",
  // src/store/disk/threads.ts finds the worker by its path from here.
  "--root=src",
  "--bytecode",
  // Identifiers stay, so that a stack trace can be read.
  "--minify-syntax",
  "--minify-whitespace",
  // What lies in the folder where the broker is started must not change its settings or run as code.
  "--no-compile-autoload-dotenv",
  "--no-compile-autoload-bunfig",
];

// The rename replaces an executable that is running, and never leaves half of one.
const staging = `${EXECUTABLE}-${process.pid}`;
mkdirSync(dirname(EXECUTABLE), { recursive: true });
run([tool("bun"), "build", ...FLAGS, `--outfile=${staging}`, ...ENTRY_POINTS]);
renameSync(staging, EXECUTABLE);
console.log("Built dist/keelmq");
