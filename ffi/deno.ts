import { type Binding, signaturesFor } from "./symbols.ts";

declare const Deno: {
  dlopen(library: string, signatures: object): { symbols: Binding["symbols"] };
  UnsafePointer: {
    create(address: bigint): object;
    of(bytes: Uint8Array): object;
    value(pointer: object): bigint;
  };
  UnsafePointerView: { getArrayBuffer(pointer: object, length: number): ArrayBuffer };
};

const TYPES = { i32: "i32", i64: "i64", word: "i64", buffer: "buffer" } as const;

/** Held for good: Deno unloads a library whose handle is collected. */
let handle: { symbols: Binding["symbols"] } | undefined;

export function bindDeno(library: string, system: string): Binding {
  handle ??= Deno.dlopen(
    library,
    signaturesFor(system, ({ args, returns }) => ({
      parameters: args.map((type) => TYPES[type]),
      result: returns,
    })),
  );
  return {
    symbols: handle.symbols,
    writeBlocks: true,
    addressOf: (bytes) => Number(Deno.UnsafePointer.value(Deno.UnsafePointer.of(bytes))),
    memoryAt: (address, length) =>
      Deno.UnsafePointerView.getArrayBuffer(Deno.UnsafePointer.create(BigInt(address)), length),
  };
}
