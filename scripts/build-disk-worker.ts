import { run, tool } from "./project.ts";

/** The flag of `bun build` that puts the disk threads' script into src/store/disk/threads.ts. */
export function diskWorkerFlag(): string {
  // Deno evaluates a worker's text only as CommonJS.
  const flags = ["--target=node", "--format=cjs", "--minify-syntax", "--minify-whitespace"];
  const script = run([tool("bun"), "build", ...flags, "./src/store/disk/worker.ts"]);
  return `--define=BUNDLED_DISK_WORKER=${JSON.stringify(script)}`;
}
