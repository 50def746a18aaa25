import type { Disk, DiskFile, FileFacts, Lane, Mapping, Space } from "../../src/store/disk/disk.ts";
import { Random } from "./random.ts";
import { Directory, type Fate, Inode, type Node, PAGE_BYTES, pagesOf } from "./volume.ts";

export type Errno = "ENOSPC" | "EIO" | "EROFS";
export type Call =
  | "open"
  | "create"
  | "look"
  | "read"
  | "write"
  | "resize"
  | "reserve"
  | "sync"
  | "syncDirectory"
  | "rename"
  | "remove"
  | "release";

const NEVER = (): Promise<never> => new Promise(() => {});

const READ_BACK_STEPS = 100;
const MOST_PATHS_REMEMBERED = 5000;
const splitPaths = new Map<string, readonly string[]>();

/** Remembered, since splitting a path costs more than all the rest of a call. */
function namesIn(path: string): readonly string[] {
  let names = splitPaths.get(path);
  if (!names) {
    if (splitPaths.size === MOST_PATHS_REMEMBERED) splitPaths.clear();
    names = path.split("/").filter(Boolean);
    splitPaths.set(path, names);
  }
  return names;
}

function failure(code: string, path: string): Error {
  return Object.assign(new Error(`${code}: simulated, '${path}'`), { code });
}

/**
 * One process's view of a volume in memory. Once it has stopped, none of its calls ends and none of its
 * writes lands; `restart` gives the next process its disk.
 */
export class SimulatedDisk implements Disk {
  readonly random: Random;
  readonly capacityBytes: number;
  /** What other programs take of the volume. */
  foreignBytes = 0;
  /** Is told of each call before it takes effect. It may stop the disk, or give an errno to fail it with. */
  onCall: (call: Call, path: string) => Errno | undefined = () => undefined;
  /** Is asked before each call, which waits for what it gives. */
  stall: () => Promise<void> | undefined = () => undefined;
  /** Flushes that this picks report success and do nothing, to show that a check can fail. */
  skipsFlush: (call: "sync" | "msync" | "syncDirectory", path: string) => boolean = () => false;
  /** What would have been a signal or a leak of memory on a real disk. */
  readonly violations: string[] = [];
  steps = 0;
  stopped: "power" | "kill" | undefined;
  readonly #root: Directory;
  readonly #lanes = new Map<Lane, Promise<unknown>>();
  readonly #locked = new Set<Inode>();
  readonly #openFiles = new WeakMap<Inode, number>();
  readonly #mapped = new Map<Inode, string>();
  readonly #renamedAtStep = new Map<string, number>();
  #usedPages: number;

  constructor(seed: number | Random, capacityBytes: number = 2 ** 24, root: Directory = new Directory()) {
    this.random = typeof seed === "number" ? new Random(seed) : seed;
    this.capacityBytes = capacityBytes;
    this.#root = root;
    this.#usedPages = root.usedPages;
  }

  get usedBytes(): number {
    return this.#usedPages * PAGE_BYTES;
  }

  get freeBytes(): number {
    return Math.max(0, this.capacityBytes - this.foreignBytes - this.usedBytes);
  }

  /** Ends the process, and keeps the page cache. */
  kill(): void {
    if (this.stopped) return;
    this.stopped = "kill";
    for (const [inode, path] of this.#mapped) this.#checkHoles(inode, path);
    for (const inode of this.#mapped.keys()) inode.closeViews();
    this.#root.evictSome(this.random);
  }

  cutPower(fate: Fate = this.random.pick(["keep", "lose", "mixed", "mixed", "mixed"])): void {
    this.kill();
    this.stopped = "power";
    this.#root.losePower(fate, this.random);
  }

  restart(): SimulatedDisk {
    this.kill();
    const next = new SimulatedDisk(this.random, this.capacityBytes, this.#root);
    next.skipsFlush = this.skipsFlush;
    return next;
  }

  /** For a test that looks at a file, or harms it. */
  find(path: string): Node | undefined {
    return this.#walk(namesIn(path));
  }

  /** Whether this process is writing the file, or has only just given it its name. */
  isBeingMade(path: string): boolean {
    return (
      path.endsWith(".tmp") ||
      this.steps < (this.#renamedAtStep.get(path) ?? Number.NEGATIVE_INFINITY) + READ_BACK_STEPS
    );
  }

  open(path: string, mode: "read" | "write" | "create"): Promise<DiskFile> {
    return this.#call(mode === "create" ? "create" : "open", path, () => {
      const [{ entries }, name] = this.#positionOf(path);
      if (mode === "create" && !entries.has(name)) entries.set(name, new Inode());
      const node = entries.get(name);
      if (!(node instanceof Inode)) throw failure(node ? "EISDIR" : "ENOENT", path);
      return this.#fileOf(node, path);
    });
  }

  stat(path: string): Promise<FileFacts | undefined> {
    return this.#call("look", path, () => {
      const node = this.find(path);
      if (node instanceof Inode)
        return { size: node.size, allocatedBytes: node.blocks.size * PAGE_BYTES, isDirectory: false };
      return node && { size: PAGE_BYTES, allocatedBytes: PAGE_BYTES, isDirectory: true };
    });
  }

  list(path: string): Promise<string[]> {
    return this.#call("look", path, () => {
      const node = this.find(path);
      return node instanceof Directory ? [...node.entries.keys()].reverse() : [];
    });
  }

  makeDirectory(path: string): Promise<void> {
    return this.#call("create", path, () => {
      const [{ entries }, name] = this.#positionOf(path);
      if (!entries.has(name)) entries.set(name, new Directory());
    });
  }

  remove(path: string): Promise<void> {
    return this.#call("remove", path, () => {
      const node = this.find(path);
      if (!node) return;
      this.#usedPages -= node.usedPages;
      if (node instanceof Directory) node.empty();
      const [{ entries }, name] = this.#positionOf(path);
      entries.delete(name);
    });
  }

  rename(from: string, to: string): Promise<void> {
    return this.#call("rename", to, () => {
      const [[source, oldName], [target, newName]] = [this.#positionOf(from), this.#positionOf(to)];
      const node = source.entries.get(oldName);
      if (!node) throw failure("ENOENT", from);
      source.entries.delete(oldName);
      this.#usedPages -= target.entries.get(newName)?.usedPages ?? 0;
      target.entries.set(newName, node);
      this.#renamedAtStep.set(to, this.steps);
    });
  }

  syncDirectory(path: string): Promise<void> {
    return this.#call("syncDirectory", path, () => {
      const node = this.find(path);
      if (!(node instanceof Directory)) throw failure("ENOENT", path);
      if (!this.skipsFlush("syncDirectory", path)) node.flush();
    });
  }

  space(path: string): Promise<Space> {
    return this.#call("look", path, () => ({ freeBytes: this.freeBytes, totalBytes: this.capacityBytes }));
  }

  memory(length: number): Mapping {
    const inode = new Inode();
    inode.cache = Buffer.alloc(length);
    return this.#mappingOf(inode, "memory", length);
  }

  #fileOf(inode: Inode, path: string): DiskFile {
    const underWay: Promise<unknown>[] = [];
    let closed: Promise<void> | undefined;
    let hasLock = false;
    const track = <T>(start: () => Promise<T>): Promise<T> => {
      if (closed) return Promise.reject(failure("EBADF", path));
      const call = start();
      underWay.push(call);
      return call;
    };
    const call = <T>(name: Call, effect: () => T, lane?: Lane): Promise<T> =>
      track(() => this.#call(name, path, effect, lane));
    this.#openFiles.set(inode, (this.#openFiles.get(inode) ?? 0) + 1);
    const file: DiskFile = {
      path,
      size: () => call("look", () => inode.size),
      resize: (size) => call("resize", () => inode.resize(size)),
      read: (into, position) =>
        call("read", () => {
          const bytes = inode.cache.subarray(position, Math.min(inode.size, position + into.length));
          into.set(bytes);
          return bytes.length;
        }),
      write: (bytes, position) =>
        call("write", () => {
          this.#allocate(inode, path, position, bytes.length);
          inode.write(bytes, position);
        }),
      sync: () => track(() => this.#flush(inode, path)),
      async writeAndSync(pieces, position) {
        await file.write(Buffer.concat(pieces), position);
        await file.sync();
      },
      prewrite: (position, length, lane) =>
        call(
          "reserve",
          () => {
            this.#allocate(inode, path, position, length);
            inode.write(new Uint8Array(length), position);
            return true;
          },
          lane,
        ),
      isLastReference: () => call("look", () => this.#openFiles.get(inode) === 1),
      reserve: (position, length, lane) =>
        call("reserve", () => this.#allocate(inode, path, position, length), lane),
      nextData: (position) =>
        call("look", () => {
          const page = pagesOf(position, inode.size - position).find((each) => inode.blocks.has(each));
          return page === undefined ? undefined : Math.max(position, page * PAGE_BYTES);
        }),
      tryLock: () => {
        if (!this.#locked.has(inode)) hasLock = Boolean(this.#locked.add(inode));
        return hasLock;
      },
      map: (length) => {
        this.#mapped.set(inode, path);
        return this.#mappingOf(inode, path, length);
      },
      close: () => {
        closed ??= Promise.allSettled(underWay).then(() => {
          this.#openFiles.set(inode, (this.#openFiles.get(inode) as number) - 1);
          if (hasLock) this.#locked.delete(inode);
        });
        return closed;
      },
    };
    return file;
  }

  #mappingOf(inode: Inode, path: string, length: number): Mapping {
    let unmapped = false;
    const touch = (position: number, bytes: number): Buffer => {
      if (this.stopped) return Buffer.alloc(bytes);
      if (unmapped || position < 0 || position + bytes > length)
        this.violations.push(`${path} was touched outside its mapping, at ${position}`);
      return inode.cache.subarray(position, position + bytes);
    };
    return {
      view: (position, bytes) => {
        inode.viewed ||= !this.stopped;
        return touch(position, bytes);
      },
      closeView: () => {},
      read: (into, position) => into.set(touch(position, into.length)),
      write: (bytes, position) => {
        if (this.stopped) return;
        touch(position, bytes.length);
        if (!pagesOf(position, bytes.length).every((page) => inode.blocks.has(page)))
          this.violations.push(`${path} was written through its mapping where no block is reserved`);
        inode.write(bytes, position);
      },
      sync: (position, bytes, lane) => this.#flush(inode, path, position, bytes, lane),
      populate: (position, bytes, access, lane) =>
        this.#call(
          "read",
          path,
          () => void (access === "write" && this.#allocate(inode, path, position, bytes, "EFAULT")),
          lane,
        ),
      writeBack: (_position, _bytes, lane) => this.#call("read", path, () => {}, lane),
      isResident: () => this.random.chance(0.9),
      adviseRandom: () => {},
      lock: async () => {},
      unlock: async () => {},
      unmap: () => {
        unmapped = true;
        return this.#call("release", path, () => {}, "background");
      },
    };
  }

  #flush(inode: Inode, path: string, position?: number, length?: number, lane?: Lane): Promise<void> {
    const flush = (): void => {
      this.#checkHoles(inode, path);
      if (!this.skipsFlush(lane ? "msync" : "sync", path)) inode.flush(position, length);
    };
    return this.#call("sync", path, flush, lane, () => inode.failFlush(this.random, position, length));
  }

  #allocate(inode: Inode, path: string, position: number, length: number, code = "ENOSPC"): void {
    this.#checkHoles(inode, path);
    for (const page of pagesOf(position, length)) {
      if (inode.blocks.has(page)) continue;
      if (this.freeBytes < PAGE_BYTES) throw failure(code, path);
      inode.blocks.add(page);
      this.#usedPages++;
    }
  }

  #checkHoles(inode: Inode, path: string): void {
    if (inode.wroteToHole)
      this.violations.push(`${path} was written through its mapping where no block is reserved`);
  }

  #walk(names: readonly string[], depth: number = names.length): Node | undefined {
    let node: Node | undefined = this.#root;
    for (let at = 0; at < depth; at++)
      node = node instanceof Directory ? node.entries.get(names[at] as string) : undefined;
    return node;
  }

  #positionOf(path: string): [parent: Directory, name: string] {
    const names = namesIn(path);
    const parent = this.#walk(names, names.length - 1);
    if (!(parent instanceof Directory)) throw failure("ENOENT", path);
    return [parent, names.at(-1) as string];
  }

  /** A call may wait before it takes effect and again before it ends, so calls overtake one another. */
  #call<T>(call: Call, path: string, effect: () => T, lane?: Lane, onFailure?: () => void): Promise<T> {
    const run = async (): Promise<T> => {
      await (this.stall() ?? this.#delay());
      if (this.stopped) return NEVER();
      this.steps++;
      const code = this.onCall(call, path);
      if (this.stopped) return NEVER();
      if (this.random.chance(0.02)) for (const inode of this.#mapped.keys()) inode.writeBackSome(this.random);
      if (code) {
        onFailure?.();
        throw failure(code, path);
      }
      const result = effect();
      if (call === "sync" || call === "write") await this.#delay();
      return this.stopped ? NEVER() : result;
    };
    if (!lane) return run();
    const result = this.#lanes.get(lane)?.then(run, run) ?? run();
    this.#lanes.set(lane, result);
    return result;
  }

  #delay(): Promise<unknown> | undefined {
    if (!this.random.chance(0.15)) return undefined;
    return new Promise((resolve) => setImmediate(resolve)).then(() => this.#delay());
  }
}
