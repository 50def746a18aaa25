import assert from "node:assert/strict";
import { test } from "node:test";
import { deflateSync, zstdCompressSync } from "node:zlib";
import { decompress, LARGEST_DECOMPRESSED_BYTES } from "../../../src/store/format/compression.ts";

const TEXT = "abababababab!!!!!";
/** Two literals, a match of ten that overlaps itself, and five literals. */
const LZ4_FRAME = Buffer.from(
  "04224d18604082 0b000000 2661620200 502121212121 00000000".replaceAll(" ", ""),
  "hex",
);

for (const [codec, sysFlag, stored] of [
  ["zlib", 0x001, deflateSync(TEXT)],
  ["zlib, named", 0x301, deflateSync(TEXT)],
  ["LZ4", 0x101, LZ4_FRAME],
  ["zstd", 0x201, zstdCompressSync(Buffer.from(TEXT))],
]) {
  test(`${codec}: a body decompresses, and one that is cut short does not`, () => {
    assert.deepEqual(decompress(stored, sysFlag), new TextEncoder().encode(TEXT));
    for (let length = 1; length < stored.length; length++)
      assert.equal(decompress(stored.subarray(0, length), sysFlag), undefined, `${length} bytes`);
  });
}

test("an unknown codec, a match from nowhere and a body past the limit are refused", () => {
  const huge = Buffer.alloc(LARGEST_DECOMPRESSED_BYTES + 1);
  assert.equal(decompress(deflateSync(TEXT), 0x701), undefined);
  assert.equal(decompress(LZ4_FRAME.with(14, 3), 0x101), undefined);
  assert.equal(decompress(deflateSync(huge), 0x001), undefined);
  assert.equal(decompress(zstdCompressSync(huge), 0x201), undefined);
  assert.equal(decompress(deflateSync(huge.subarray(1)), 0x001).length, LARGEST_DECOMPRESSED_BYTES);
});
