/** Builds every platform's executable into dist/release/, with a checksum file that `sha256sum -c` reads. */
import { createHash } from "node:crypto";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buildExecutable } from "./build.ts";
import { ROOT } from "./project.ts";

const PLATFORMS = [
  "linux-x64",
  "linux-arm64",
  "linux-x64-musl",
  "linux-arm64-musl",
  "darwin-x64",
  "darwin-arm64",
];

const folder = join(ROOT, "dist", "release");
rmSync(folder, { recursive: true, force: true });
const sums = PLATFORMS.map((platform) => {
  const name = `keelmq-${platform}`;
  const outfile = join(folder, name);
  buildExecutable({ target: `bun-${platform}`, outfile });
  console.log(`Built dist/release/${name}`);
  return `${createHash("sha256").update(readFileSync(outfile)).digest("hex")}  ${name}\n`;
});
// Written last, so a folder that has it is complete.
writeFileSync(join(folder, "SHA256SUMS"), sums.join(""));
console.log("Wrote dist/release/SHA256SUMS");
