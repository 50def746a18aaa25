/** Checks that imports point down the layout and make no circle, and that each runtime's own API stays in its adapters. */
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import process from "node:process";
import { filesUnder, ROOT } from "./project.ts";

/** Only the layers above may import one of these: no part below, and no other protocol. */
const PROTOCOLS: readonly string[] = ["src/http/", "src/sqs/", "src/rocketmq/"];

/** From the top down. A part may import its own row and those below. */
const LAYERS: readonly (readonly string[])[] = [
  ["src/cli/", "src/testing/"],
  ["src/index.ts"],
  ["src/server/"],
  PROTOCOLS,
  ["src/transport/"],
  ["src/access/"],
  ["src/cluster/"],
  ["src/broker/"],
  ["src/store/"],
  ["src/console/", "src/client/"],
  ["src/api/"],
  ["src/runtime/"],
  ["ffi/"],
];

/** Where `Bun`, `Deno` and `bun:` modules may be used. */
const ADAPTERS: readonly string[] = [
  "ffi/",
  "src/transport/listen.ts",
  "src/client/runtime-carriers.ts",
  "src/api/worker-name.ts",
];

/** The client runs wherever there is `fetch`, so all that it reaches must lie here. */
const PORTABLE: readonly string[] = ["src/client/", "src/api/", "src/runtime/"];

const SPECIFIER = /(?:\bfrom|\bimport|\brequire(?=\s*\())\s*\(?\s*["']([^"'\s]+)["']/g;
/** Such an import leaves nothing in the built code. */
const NODE_TYPES = /\bimport type [^;]* from "node:[^"]+"/g;
const RUNTIME_API = /\b(?:Bun|Deno)\s*\??\.\s*[A-Za-z]|\bglobalThis\.(?:Bun|Deno)\b/;
const COMMENT_OR_STRING = /\/\*[\s\S]*?\*\/|\/\/.*|("(?:[^"\\\n]|\\.)*")/g;

interface Source {
  readonly code: string;
  /** A file of the project as a path from its root, anything else as it was written. */
  readonly imports: readonly { readonly target: string; readonly local: boolean }[];
}

function within(file: string, parts: readonly string[]): boolean {
  return parts.some((part) => file.startsWith(part));
}

function layerOf(file: string): number {
  return LAYERS.findIndex((parts) => within(file, parts));
}

// A transpiler's scan would drop type-only imports, and those tie layers together too.
function readSource(root: string, file: string): Source {
  const text = readFileSync(join(root, file), "utf8").replace(COMMENT_OR_STRING, "$1");
  const imports = Array.from(text.replace(NODE_TYPES, "").matchAll(SPECIFIER), ([, specifier = ""]) => {
    const local = specifier.startsWith(".");
    return { target: local ? join(dirname(file), specifier) : specifier, local };
  });
  return { code: text.replace(COMMENT_OR_STRING, '""'), imports };
}

function* layoutFaults(file: string, { code, imports }: Source): Iterable<string> {
  if (layerOf(file) === -1) yield `${file} is in no layer; move it, or add its folder to LAYERS`;
  for (const { target, local } of imports) {
    const protocol = PROTOCOLS.find((folder) => local && target.startsWith(folder));
    if (protocol && !file.startsWith(protocol) && layerOf(file) >= layerOf(target)) {
      yield `${file} imports ${target}, which is a protocol's; move the shared part down, or pass it in`;
    } else if (local && layerOf(target) < layerOf(file)) {
      yield `${file} imports ${target}, which is not below it; move the shared part down`;
    }
  }
  const usesRuntime = RUNTIME_API.test(code) || imports.some(({ target }) => /^bun(:|$)/.test(target));
  if (usesRuntime && !within(file, ADAPTERS)) {
    yield `${file} uses Bun's or Deno's own API; move that into one of ${ADAPTERS.join(", ")}`;
  }
}

function* portabilityFaults(sources: ReadonlyMap<string, Source>): Iterable<string> {
  const reached = new Set([...sources.keys()].filter((file) => file.startsWith("src/client/")));
  for (const file of reached) {
    for (const { target, local } of sources.get(file)?.imports ?? []) {
      if (local ? !within(target, PORTABLE) : /^(node|bun):/.test(target)) {
        yield `${file} imports ${target}, but the client reaches it and must run in a browser`;
      } else if (local) reached.add(target);
    }
  }
}

/** A depth-first search, which finds a circle whenever an import leads back to a file on its own path. */
function circleFaults(sources: ReadonlyMap<string, Source>): string[] {
  const faults: string[] = [];
  const visited = new Set<string>();
  const visit = (file: string, path: readonly string[]): void => {
    if (path.includes(file)) {
      const through = path.slice(path.indexOf(file) + 1).join(", ");
      faults.push(`${file} imports itself through ${through}; move what they share to a file of its own`);
    } else if (!visited.has(file)) {
      visited.add(file);
      for (const { target, local } of sources.get(file)?.imports ?? [])
        if (local) visit(target, [...path, file]);
    }
  };
  for (const file of sources.keys()) visit(file, []);
  return faults;
}

const root = process.argv[2] ?? ROOT;
const files = ["src", "ffi"]
  .flatMap((folder) => filesUnder(root, folder))
  .filter((file) => /\.tsx?$/.test(file));
const sources = new Map(files.map((file) => [file, readSource(root, file)]));
const faults = [
  ...[...sources].flatMap(([file, source]) => [...layoutFaults(file, source)]),
  ...portabilityFaults(sources),
  ...circleFaults(sources),
];
for (const fault of faults) console.error(fault);
console.log(`Checked the imports of ${files.length} files: ${faults.length} faults`);
process.exitCode = faults.length > 0 ? 1 : 0;
