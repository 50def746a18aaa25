import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { appendFileSync, rmSync, statfsSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { scratchDir } from "../../support/server.ts";

function asRoot(...command) {
  const [program, ...args] = process.getuid() === 0 ? command : ["sudo", "-n", ...command];
  execFileSync(program, args);
}

/** A tmpfs, unmounted when disposed. */
export function smallVolume(size = "32m") {
  const dir = scratchDir();
  asRoot("mount", "-t", "tmpfs", "-o", `size=${size}`, "tmpfs", dir.path);
  const filler = join(dir.path, "filler");
  return {
    store: join(dir.path, "store"),
    fill() {
      const chunk = new Uint8Array(2 ** 20);
      assert.throws(() => {
        for (;;) appendFileSync(filler, chunk);
      }, /ENOSPC|No space/);
      assert.equal(statfsSync(dir.path).bavail, 0);
    },
    free: () => rmSync(filler),
    [Symbol.dispose]() {
      asRoot("umount", "--lazy", dir.path);
      dir[Symbol.dispose]();
    },
  };
}
