/** `word` is any 64-bit argument: an address, a size or an offset. `buffer` passes a typed array's address. */
export type NativeType = "i32" | "i64" | "word" | "buffer";

export interface Signature {
  readonly args: readonly NativeType[];
  readonly returns: "i32" | "i64" | "void";
  /** Set when the other system's libc lacks the symbol. */
  readonly only?: "linux" | "darwin";
}

/** Every libc function that keelmq calls. Both bindings are made from this table. */
export const SYMBOLS = {
  // Declared to return i64, so that MAP_FAILED reads as -1.
  mmap: { args: ["word", "word", "i32", "i32", "i32", "word"], returns: "i64" },
  munmap: { args: ["word", "word"], returns: "i32" },
  msync: { args: ["word", "word", "i32"], returns: "i32" },
  mlock: { args: ["word", "word"], returns: "i32" },
  munlock: { args: ["word", "word"], returns: "i32" },
  madvise: { args: ["word", "word", "i32"], returns: "i32" },
  mincore: { args: ["word", "word", "buffer"], returns: "i32" },
  // A signature fixes which side is the typed array, so each direction has a function of its own.
  memcpy: { args: ["buffer", "word", "word"], returns: "void" },
  memmove: { args: ["word", "buffer", "word"], returns: "void" },
  pread: { args: ["i32", "word", "word", "word"], returns: "i64" },
  pwrite: { args: ["i32", "word", "word", "word"], returns: "i64" },
  fdatasync: { args: ["i32"], returns: "i32", only: "linux" },
  fstatfs: { args: ["i32", "buffer"], returns: "i32", only: "linux" },
  lseek: { args: ["i32", "word", "i32"], returns: "i64" },
  getrlimit: { args: ["i32", "buffer"], returns: "i32" },
  clock_gettime: { args: ["i32", "buffer"], returns: "i32" },
  sigaction: { args: ["i32", "word", "buffer"], returns: "i32" },
  waitid: { args: ["i32", "i32", "buffer", "i32"], returns: "i32", only: "linux" },
  getpagesize: { args: [], returns: "i32" },
  // fcntl is variadic. Apple silicon reads its third argument from the stack, where a ninth fixed argument
  // goes, and every other platform from the third register. So the argument is passed in both places.
  fcntl: { args: ["i32", "i32", "word", "i32", "i32", "i32", "i32", "i32", "word"], returns: "i32" },
  sync_file_range: { args: ["i32", "word", "word", "i32"], returns: "i32", only: "linux" },
  // Not posix_fallocate, which glibc emulates where a file system lacks it, and musl does not.
  fallocate: { args: ["i32", "i32", "word", "word"], returns: "i32", only: "linux" },
  statvfs: { args: ["buffer", "buffer"], returns: "i32", only: "linux" },
  __errno_location: { args: [], returns: "i64", only: "linux" },
  __error: { args: [], returns: "i64", only: "darwin" },
} as const satisfies Record<string, Signature>;

export type SymbolName = keyof typeof SYMBOLS;
export type NativeFunction = (...args: (number | Uint8Array)[]) => number | bigint;

/** What a runtime must supply to reach libc. */
export interface Binding {
  readonly symbols: Readonly<Record<SymbolName, NativeFunction>>;
  /** Wraps native memory without copying or owning it. */
  memoryAt(address: number, length: number): ArrayBuffer;
  /** For handing bytes to another thread. They must be kept alive meanwhile, and have an `ArrayBuffer`, which pins them. */
  addressOf(bytes: Uint8Array): number;
  /** Set where `fs.write` waits on the event loop, so that a write must be handed to a thread. */
  readonly writeBlocks?: true;
}

/** The table for one system, with each signature in a runtime's own form. */
export function signaturesFor<T>(system: string, convert: (signature: Signature) => T): Record<string, T> {
  const all: [string, Signature][] = Object.entries(SYMBOLS);
  const present = all.filter(([, signature]) => (signature.only ?? system) === system);
  return Object.fromEntries(present.map(([name, signature]) => [name, convert(signature)]));
}
