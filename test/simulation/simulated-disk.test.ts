import assert from "node:assert/strict";
import { test } from "node:test";
import { readFile, replaceFile } from "../../src/store/disk/files.ts";
import { PATIENT } from "../support/server.ts";
import { SimulatedDisk } from "./simulated-disk.ts";

async function diskWithPage(seed, capacityBytes = undefined) {
  const disk = new SimulatedDisk(seed, capacityBytes);
  await replaceFile(disk, "/f", Buffer.alloc(4096, "o"));
  return { disk, file: await disk.open("/f", "write") };
}

test(
  "an unflushed page is kept, lost or torn by sector, and an unflushed name is kept or lost",
  PATIENT,
  async () => {
    const seen = new Set();
    for (let seed = 0; seed < 60; seed++) {
      const { disk, file } = await diskWithPage(seed);
      await file.write(Buffer.alloc(4096, "n"), 0);
      await disk.makeDirectory("/d");
      disk.cutPower();
      const text = String(await readFile(disk.restart(), "/f"));
      assert.match(text, /^(o{512}|n{512}){8}$/);
      seen.add([...new Set(text)].sort().join("")).add(disk.find("/d") ? "named" : "nameless");
    }
    assert.deepEqual([...seen].sort(), ["n", "named", "nameless", "no", "o"]);
  },
);

test("a kill keeps the page cache, and the dead process's views lead nowhere", PATIENT, async () => {
  const { disk, file } = await diskWithPage(1);
  const view = file.map(4096).view(0, 4096);
  view.fill("n");
  const next = disk.restart();
  view.fill("x");
  assert.equal(String(await readFile(next, "/f")), "n".repeat(4096));
  next.cutPower("lose");
  assert.equal(String(await readFile(next.restart(), "/f")), "o".repeat(4096));
});

test("a second flush does not write what a failed one dropped", PATIENT, async () => {
  const seen = new Set();
  for (let seed = 0; seed < 20; seed++) {
    const { disk, file } = await diskWithPage(seed);
    await file.write(Buffer.alloc(4096, "n"), 0);
    disk.onCall = () => "EIO";
    await assert.rejects(file.sync(), { code: "EIO" });
    disk.onCall = () => undefined;
    await file.sync();
    disk.cutPower("keep");
    seen.add(String(await readFile(disk.restart(), "/f"))[0]);
  }
  assert.ok(seen.has("o"));
});

test("blocks run out, and a mapped write to a hole is a violation", PATIENT, async () => {
  const { disk, file } = await diskWithPage(1, 8192);
  await file.resize(16_384);
  await assert.rejects(file.reserve(0, 16_384, "prepare"), { code: "ENOSPC" });
  const view = file.map(16_384).view(0, 16_384);
  view[8191] = 1;
  await file.sync();
  assert.deepEqual(disk.violations, []);
  view[8192] = 1;
  await file.sync();
  assert.match(disk.violations[0], /no block is reserved/);
});
