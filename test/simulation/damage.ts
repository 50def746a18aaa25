/** Spoils the files that the store derives from its log. It must notice, and mend them unaided. */
import type { Random } from "./random.ts";
import type { SimulatedDisk } from "./simulated-disk.ts";
import { Directory, type Inode, type Node, SECTOR_BYTES } from "./volume.ts";

/** Everything else is taken for derived, so a new kind of file is damaged until it is listed here. */
const NOT_DERIVED = /^\/data\/(commitlog|lock|abort|keelmq\/(format|checkpoint|reserve|salvage|archive))/;

function derivedFiles(node: Node | undefined, path: string): [path: string, inode: Inode][] {
  if (!node || NOT_DERIVED.test(path)) return [];
  if (!(node instanceof Directory)) return [[path, node]];
  return [...node.entries].flatMap(([name, child]) => derivedFiles(child, `${path}/${name}`));
}

/** Flips a bit, or fills a sector with zeros or noise. Says what it did, if there was a file to harm. */
export function damageDerivedFile(disk: SimulatedDisk, random: Random): string | undefined {
  const folder = random.pick(["/data", "/data/keelmq"]);
  // A file that is wrong when it is first read back is a failed write, which the store may report.
  const file = random.pick(
    derivedFiles(disk.find(folder), folder).filter(([path]) => !disk.isBeingMade(path)),
  );
  if (!file) return undefined;
  const [path, inode] = file;
  // Most of a queue's file is yet to be written.
  const position = random.below(inode.cache.findLastIndex((byte) => byte !== 0) + 1);
  const sector = position - (position % SECTOR_BYTES);
  const harm = random.pick(["bit", "bit", "zeros", "noise"]);
  if (harm === "bit") inode.spoil(position, 1, (byte) => byte ^ (1 << random.below(8)));
  else inode.spoil(sector, SECTOR_BYTES, () => (harm === "zeros" ? 0 : random.below(256)));
  return `damage: ${harm} at ${position} of ${path}`;
}
