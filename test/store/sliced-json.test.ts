import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { parseInSlices, stringifyInSlices } from "../../src/store/recovery/sliced-json.ts";

const awkward = fc.string({ unit: fc.constantFrom('"', "\\", ",", ":", "[", "]", "{", "}", "é", "😀", "a") });
const { value } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    fc.oneof(awkward, fc.integer(), fc.constantFrom(null, undefined, true)),
    fc.array(tie("value"), { maxLength: 4 }),
    fc.dictionary(awkward, tie("value"), { maxKeys: 4 }),
  ),
}));

test("slices of any size hold the bytes of JSON.stringify, and parse as JSON.parse does", async () => {
  await fc.assert(
    fc.asyncProperty(
      fc.dictionary(awkward, value),
      fc.integer({ min: 1, max: 60 }),
      async (document, bytes) => {
        const text = JSON.stringify(document);
        const slices = await stringifyInSlices(document, bytes);
        assert.equal(Buffer.concat(slices).toString(), text);
        assert.equal(slices.length, Math.ceil(Buffer.byteLength(text) / bytes));
        assert.deepEqual(await parseInSlices(Buffer.from(text), bytes), JSON.parse(text));
      },
    ),
    { seed: 1 },
  );
});

test("a document that is cut short is refused", async () => {
  const bytes = Buffer.from('{"a":[[1,"x"],[2,"y"]],"b":1}');
  for (let length = 1; length < bytes.length; length++)
    await assert.rejects(parseInSlices(bytes.subarray(0, length), 4), SyntaxError);
});
