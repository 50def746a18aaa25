/** Shuts a file down while a slice of it is where detaching cannot reach: in native code, or transferred. */
import { randomBytes } from "node:crypto";
import process from "node:process";
import { promisify } from "node:util";
import { gzip } from "node:zlib";
import { MappedFile } from "../../../src/store/index.ts";

const SIZE = 8 * 2 ** 20;
const [directory, use] = process.argv.slice(2);
const file = await MappedFile.open(directory, 0, SIZE);
await file.append(randomBytes(SIZE));
const { bytes } = file.slice(0);
if (use === "gzip") {
  const zipping = promisify(gzip)(bytes);
  // Deno's zlib throws from a callback when its input has been detached, be it a slice or any other buffer.
  const thrown = new Promise((resolve) => process.once("uncaughtException", resolve));
  await file.shutdown();
  const outcome = await Promise.race([zipping, thrown]);
  if (outcome instanceof Error && !(globalThis.Deno && /invalid input range/.test(outcome.message)))
    throw outcome;
} else {
  const moved = new Uint8Array(bytes.buffer.transfer());
  await file.shutdown();
  if (moved.indexOf(0) === -1) throw new Error("The transferred bytes could not be read");
}
console.log("survived");
