/** A broker that dies at a step of changing its archive, if a file of that step's name lies beside its store. */
import { existsSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import process from "node:process";
import { Leadership } from "../../../src/cluster/replication/leadership.ts";
import { Archiver } from "../../../src/store/retention/archiver.ts";

const folder = dirname(process.argv[process.argv.indexOf("--dir") + 1]);

function dieIfAsked(step) {
  if (!existsSync(join(folder, step))) return;
  rmSync(join(folder, step));
  process.kill(process.pid, "SIGKILL");
}

for (const [{ prototype }, name] of [
  [Leadership, "shareArchive"],
  [Archiver, "retire"],
  [Archiver, "rewrite"],
  [Archiver, "noteScrubbed"],
]) {
  const original = prototype[name];
  prototype[name] = async function (...args) {
    dieIfAsked(`before ${name}`);
    const result = await original.apply(this, args);
    dieIfAsked(`after ${name}`);
    return result;
  };
}

await import("../../../src/cli/main.ts");
