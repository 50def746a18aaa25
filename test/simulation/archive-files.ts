/** Looks at a simulated disk's files, on no word of the store. */
import { stretchOf } from "../../src/store/archive/catalog.ts";
import { decodeFrame, FRAME_MAGIC, frameLength } from "../../src/store/archive/frames.ts";
import type { SimulatedDisk } from "./simulated-disk.ts";
import { Directory, type Node } from "./volume.ts";

export const ARCHIVE_DIRECTORY = "/data/keelmq/archive";

/** What made the archive file that is about to get this path, going by how many it replaces. */
export function originOf(
  disk: SimulatedDisk,
  path: string,
): "retirements" | "rewrites" | "merges" | undefined {
  const made = stretchOf(path.slice(ARCHIVE_DIRECTORY.length + 1));
  if (!made) return undefined;
  const replaced = [...(disk.find(ARCHIVE_DIRECTORY) as Directory).entries.keys()]
    .map(stretchOf)
    .filter((old) => old && old.from < made.to && old.to > made.from);
  return replaced.length === 0 ? "retirements" : replaced.length === 1 ? "rewrites" : "merges";
}

/** Each match in any file, as it is or in a compressed block. `pattern` must be global. */
export function* matchesIn(
  node: Node | undefined,
  path: string,
  pattern: RegExp,
): Generator<[match: string, path: string]> {
  if (node instanceof Directory) {
    for (const [name, child] of node.entries) yield* matchesIn(child, `${path}/${name}`, pattern);
  } else if (node) {
    const bytes = node.cache.subarray(0, node.size);
    for (const plain of [bytes, ...blocksIn(bytes)])
      for (const [match] of plain.toString("latin1").matchAll(pattern)) yield [match, path];
  }
}

function* blocksIn(bytes: Buffer): Generator<Buffer> {
  for (let at = bytes.indexOf(FRAME_MAGIC); at !== -1; at = bytes.indexOf(FRAME_MAGIC, at + 1)) {
    const length = frameLength(bytes.subarray(at));
    const frame = length === undefined ? undefined : decodeFrame(bytes.subarray(at, at + length));
    if (frame) yield Buffer.from(frame.plain);
  }
}
