/** Asks for byte 0 of a file as the JDK does, with F_SETLK, and holds it until its input ends. */
import { openSync } from "node:fs";
import process from "node:process";
import { bindBun } from "../../../ffi/bun.ts";
import { platformOf } from "../../../ffi/platforms.ts";

const F_SETLK = process.platform === "darwin" ? 8 : 6;
const { library, flock, F_WRLCK } = platformOf(process.platform, process.arch);
const request = Buffer.alloc(flock.sizeBytes);
request.writeInt16LE(F_WRLCK, flock.type);
request.writeBigInt64LE(1n, flock.length);
const { symbols, addressOf } = bindBun(library, process.platform);
const address = addressOf(request);
const result = symbols.fcntl(openSync(process.argv[2], "r+"), F_SETLK, address, 0, 0, 0, 0, 0, address);
console.log(result === 0 ? "locked" : "refused");
process.stdin.resume();
