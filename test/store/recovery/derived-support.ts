/** Ways to harm derived files, and to count what mending them reads. */
import { readFileSync, rmSync, statSync, truncateSync } from "node:fs";
import { realDisk } from "../../../src/store/disk/real-disk.ts";
import { overwrite } from "./stores.ts";

export function flipBit(file, position, mask = 1) {
  overwrite(file, position, Buffer.of(readFileSync(file)[position] ^ mask));
}

export const FILE_HARMS = {
  "a zeroed sector": (file) => overwrite(file, 512, Buffer.alloc(512)),
  "a sector of garbage": (file) => overwrite(file, 512, Buffer.alloc(512, "garbage")),
  "its end cut off": (file) => truncateSync(file, Math.min(512, statSync(file).size >> 1)),
  "no file": (file) => rmSync(file),
};

/** The real disk, which counts the bytes that `pread` takes from the log. */
export function countingDisk() {
  const disk = {
    ...realDisk,
    logBytes: 0,
    async open(path, mode) {
      const file = await realDisk.open(path, mode);
      const read = file.read.bind(file);
      file.read = (into, position) => {
        if (path.includes("commitlog")) disk.logBytes += into.length;
        return read(into, position);
      };
      return file;
    },
  };
  return disk;
}
