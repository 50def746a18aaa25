import { statSync } from "node:fs";
import type { Disk, FileFacts } from "../store/disk/disk.ts";
import { realDisk } from "../store/disk/real-disk.ts";

const STAT_BLOCK_BYTES = 512;
/** A test's store does not outlive its process, so nothing need be durable. */
const FLUSHES: ReadonlySet<PropertyKey> = new Set(["sync", "syncDirectory", "writeBack"]);
/** The methods that give a file or a mapping. */
const OPENERS: ReadonlySet<PropertyKey> = new Set(["open", "map", "memory"]);

/** The real disk without its flushes, and whether a call to it is under way. */
export class WatchedDisk {
  readonly disk: Disk = this.#watched({ ...realDisk, stat: statNow });
  #calls = 0;

  get isBusy(): boolean {
    return this.#calls > 0;
  }

  #watched<Part extends object>(part: Part): Part {
    return new Proxy(part, {
      get: (_, name) => {
        const member: unknown = Reflect.get(part, name);
        if (typeof member !== "function") return member;
        if (FLUSHES.has(name)) return async () => {};
        const wrap = (result: object): object => (OPENERS.has(name) ? this.#watched(result) : result);
        return (...args: unknown[]) => {
          const result = member.apply(part, args);
          if (!(result instanceof Promise)) return wrap(result);
          this.#calls++;
          return result.then(wrap).finally(() => this.#calls--);
        };
      },
    });
  }
}

/** The store looks at its files wherever the clock stops, and a trip to a thread for each is most of a stop's cost. */
async function statNow(path: string): Promise<FileFacts | undefined> {
  const stats = statSync(path, { throwIfNoEntry: false });
  return (
    stats && {
      size: stats.size,
      allocatedBytes: stats.blocks * STAT_BLOCK_BYTES,
      isDirectory: stats.isDirectory(),
    }
  );
}
