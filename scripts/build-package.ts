/** Builds what the package exports: `lib`, and the `.js` files of `entry`. An argument names another root for them. */
import {
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import process from "node:process";
import { buildConsole } from "./build-console.ts";
import { ROOT, run, tool } from "./project.ts";

interface Manifest {
  readonly exports: Readonly<Record<string, { readonly bun?: string; readonly default?: string }>>;
  readonly dependencies: Readonly<Record<string, string>>;
  readonly peerDependencies: Readonly<Record<string, string>>;
  readonly devDependencies: Readonly<Record<string, string>>;
}

const MANIFEST: Manifest = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
const DESTINATION = resolve(process.argv[2] ?? ROOT);
const LIB = join(DESTINATION, "lib");
const THREADS = join(LIB, "src/store/disk/threads.js");
const SOURCES = ["src", "ffi", "scripts", "tsconfig.json", "tsconfig.build.json"];
/** The development dependencies that this build needs. */
const BUILD_PACKAGES = /^(typescript|preact|uplot|bun-types|@types\/.*)$/;

/** The flag of `bun build` that puts the disk threads' script into src/store/disk/threads.ts. */
function diskWorkerFlag(): string {
  // Deno evaluates a worker's text only as CommonJS.
  const flags = ["--target=node", "--format=cjs", "--minify-syntax", "--minify-whitespace"];
  const script = run([tool("bun"), "build", ...flags, "./src/store/disk/worker.ts"]);
  return `--define=BUNDLED_DISK_WORKER=${JSON.stringify(script)}`;
}

function compile(): void {
  run([tool("bun"), tool("tsc"), "--project", "tsconfig.build.json", "--outDir", LIB]);
  writeFileSync(THREADS, run([tool("bun"), "build", "--no-bundle", diskWorkerFlag(), THREADS]));
  buildConsole(ROOT, LIB);
}

/** Bun gives a package from git no development dependencies. They go into a copy, and leave with it. */
function compileInCopy(): void {
  const copy = mkdtempSync(join(tmpdir(), "keelmq-build-"));
  try {
    for (const source of SOURCES) cpSync(join(ROOT, source), join(copy, source), { recursive: true });
    const needed = Object.entries(MANIFEST.devDependencies).filter(([name]) => BUILD_PACKAGES.test(name));
    const dependencies = { ...MANIFEST.dependencies, ...MANIFEST.peerDependencies };
    const manifest = {
      type: "module",
      exports: {},
      dependencies,
      devDependencies: Object.fromEntries(needed),
    };
    writeFileSync(join(copy, "package.json"), JSON.stringify(manifest));
    run([process.execPath, "install", "--ignore-scripts"], copy);
    symlinkSync(process.execPath, join(copy, "node_modules/.bin/bun"));
    run([process.execPath, "scripts/build-package.ts", DESTINATION], copy);
  } finally {
    rmSync(copy, { recursive: true });
  }
}

rmSync(LIB, { recursive: true, force: true });
if (existsSync(tool("tsc"))) compile();
else compileInCopy();
mkdirSync(join(DESTINATION, "entry"), { recursive: true });
for (const { bun: entry, default: built } of Object.values(MANIFEST.exports)) {
  if (entry) writeFileSync(join(DESTINATION, entry), `export * from ".${built}";\n`);
}
