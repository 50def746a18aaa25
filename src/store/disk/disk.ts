/**
 * The store's only way to the disk, so that a test can put a simulated one in its place. Nothing here waits
 * for the disk on the event loop. A failure is an error whose `code` is the errno's name.
 */
export interface Disk {
  /** `"create"` makes an empty file if there is none. Its name is not durable until `syncDirectory`. */
  open(path: string, mode: "read" | "write" | "create"): Promise<DiskFile>;
  /** Undefined if there is nothing at the path. */
  stat(path: string): Promise<FileFacts | undefined>;
  /** The names in a directory, in no order; none if it is missing. */
  list(directory: string): Promise<string[]>;
  /** Makes one directory, if it is missing. */
  makeDirectory(path: string): Promise<void>;
  /** Removes a file or a whole tree, if it is there. */
  remove(path: string): Promise<void>;
  rename(from: string, to: string): Promise<void>;
  /** Makes the directory's entries durable. */
  syncDirectory(path: string): Promise<void>;
  space(path: string): Promise<Space>;
  /** Zeroed memory with no file behind it. */
  memory(length: number): Mapping;
}

export interface FileFacts {
  readonly size: number;
  readonly allocatedBytes: number;
  readonly isDirectory: boolean;
}

export interface Space {
  readonly freeBytes: number;
  readonly totalBytes: number;
}

/**
 * Calls on one lane run in order, and lanes run side by side: a flush that writers wait for never queues
 * behind an allocation, nor either of those behind housekeeping or a cold read.
 */
export type Lane = "flush" | "prepare" | "background";

export interface DiskFile {
  readonly path: string;
  size(): Promise<number>;
  resize(size: number): Promise<void>;
  /** Fills `into`, unless the file ends first. Resolves to the number of bytes read. */
  read(into: Uint8Array, position: number): Promise<number>;
  write(bytes: Uint8Array, position: number): Promise<void>;
  /** Makes the file's bytes and length durable, however they were written. */
  sync(): Promise<void>;
  /** `write` for each piece in turn and then `sync`, in one trip to the flush lane. The caller keeps the pieces alive. */
  writeAndSync?(pieces: readonly Uint8Array[], position: number): Promise<void>;
  /** Writes zeros over a reserved range, if that makes later writes to it faster. Gives whether it did. */
  prewrite?(position: number, length: number, lane: Lane): Promise<boolean>;
  /**
   * Puts blocks behind a range within the file, and keeps its bytes. Some systems can do that only by writing
   * them again, so nothing else may write to the range meanwhile.
   */
  reserve(position: number, length: number, lane: Lane): Promise<void>;
  /**
   * The first position at or after this one that may hold something other than zero. File systems get this
   * wrong, so never skip on its word what a flush has covered.
   */
  nextData(position: number): Promise<number | undefined>;
  /** Whether the file has no name left, and is open nowhere else. */
  isLastReference?(): Promise<boolean>;
  /** False if another open file holds the lock. Closing releases it. */
  tryLock(): boolean;
  /** The mapping outlives the file's closing. */
  map(length: number): Mapping;
  /** Waits for the calls under way. */
  close(): Promise<void>;
}

/** What the store uses of a Buffer. The published types name this, since a program may lack the types of Node. */
export interface Bytes extends Uint8Array {
  write(text: string, at: number, length: number): number;
  toString(encoding?: "utf8" | "latin1", from?: number, to?: number): string;
  readInt8(offset?: number): number;
  readInt16BE(offset?: number): number;
  readInt32BE(offset?: number): number;
  readUInt32BE(offset?: number): number;
  subarray(start?: number, end?: number): Bytes;
}

/** Touch only what is reserved or was written: on a full disk, a hole is SIGBUS. */
export interface Mapping {
  /**
   * A zero-copy view, until `closeView`. Keep views few and small: Bun counts each as heap, and gigabytes
   * of them put its garbage collector off for gigabytes. One that is `lent` goes to code outside keelmq.
   */
  view(position: number, length: number, lent?: boolean): Bytes;
  /** Empties the view, and every view made from it. */
  closeView(view: Bytes): void;
  read(into: Uint8Array, position: number): void;
  write(bytes: Uint8Array, position: number): void;
  sync(position: number, length: number, lane: Lane): Promise<void>;
  /** Brings pages in, without changing them. */
  populate(position: number, length: number, access: "read" | "write", lane: Lane): Promise<void>;
  /** Writes dirty pages to their blocks. It promises no durability, and takes no error away from a later `sync`. */
  writeBack(position: number, length: number, lane: Lane): Promise<void>;
  isResident(position: number, length: number): boolean;
  /** Turns read-ahead off, which keeps the unit of write-back down to one page. */
  adviseRandom(): void;
  /** Pins every page in memory. */
  lock(): Promise<void>;
  unlock(): Promise<void>;
  /** Closes every view at once, then unmaps when the calls under way have ended. */
  unmap(): Promise<void>;
}
