import { type Binding, signaturesFor } from "./symbols.ts";

const TYPES = { i32: "i32", i64: "i64", word: "i64", buffer: "ptr" } as const;

export function bindBun(library: string, system: string): Binding {
  // Not an import: Deno resolves every import of a module that it loads.
  const ffi = process.getBuiltinModule("bun:ffi") as typeof import("bun:ffi");
  const signatures = signaturesFor(system, ({ args, returns }) => ({
    args: args.map((type) => TYPES[type]),
    returns,
  }));
  return {
    symbols: ffi.dlopen(library, signatures).symbols as unknown as Binding["symbols"],
    memoryAt: (address, length) => ffi.toArrayBuffer(address as import("bun:ffi").Pointer, 0, length),
    addressOf: (bytes) => ffi.ptr(bytes),
  };
}
