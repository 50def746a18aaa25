import assert from "node:assert/strict";
import { statfsSync } from "node:fs";
import { test } from "node:test";
import { checkedBy } from "../../ffi/errors.ts";
import { linuxVolumeSpace } from "../../ffi/volumes.ts";
import { realDisk } from "../../src/store/disk/real-disk.ts";
import { scratchDir } from "../support/server.ts";

test("on virtiofs, whose transfers are 256 blocks, space is counted in blocks", () => {
  const statvfs = (_, answer) => {
    const members = { bsize: 1n << 20n, frsize: 4096n, blocks: 1000n, bfree: 50n, bavail: 10n };
    answer.set(new Uint8Array(BigUint64Array.from(Object.values(members)).buffer));
    return 0;
  };
  assert.deepEqual(linuxVolumeSpace(statvfs, checkedBy(new Int32Array(1)), "/data"), {
    freeBytes: 40_960,
    totalBytes: 4_096_000,
  });
});

test("a real volume has the size that the runtime reports, and a missing path is an error", async () => {
  using dir = scratchDir();
  const { freeBytes, totalBytes } = await realDisk.space(dir.path);
  const { blocks, frsize } = statfsSync(dir.path);
  assert.equal(totalBytes, blocks * frsize);
  assert.ok(freeBytes > 0 && freeBytes <= totalBytes);
  await assert.rejects(realDisk.space(`${dir.path}/missing`), { code: "ENOENT" });
});
