import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { Draft, Store } from "../../src/store/index.ts";
import { scratchDir } from "../support/server.ts";
import { WRITE_MODES } from "../support/store.ts";

const SEGMENT = 4096;
const PADDING = 8;
const BATCH_MARKER = 16;
/** 91 of header and lengths, 1 of topic, 42 of id and 20 of checksum. */
const OVERHEAD = 154;

/** Appends records of these sizes together, and gives the first one's log offset. */
async function append(store, ...sizes) {
  const drafts = sizes.map((size) => new Draft(new Uint8Array(size - OVERHEAD).fill(7)));
  const queue = store.queues.of("t", 0);
  await store.writer.write("send", () =>
    drafts.length === 1
      ? store.append(queue, drafts[0])
      : store.appendBatch(
          drafts.map(() => queue),
          drafts,
        ),
  );
  return drafts[0].logOffset;
}

const tailOf = (store, index, length) =>
  readFileSync(store.log.files.files[index].path).toString(
    "hex",
    SEGMENT - length,
    SEGMENT - length + PADDING,
  );

for (const writeMode of WRITE_MODES) {
  const options = { writeMode, segmentBytes: SEGMENT };

  test(`${writeMode}: a record that leaves just room for padding stays, and one byte more moves on`, async () => {
    using dir = scratchDir();
    await using store = await Store.open(dir.path, options);
    const start = store.log.end;
    assert.equal(await append(store, SEGMENT - start - PADDING), start);
    assert.equal(await append(store, 1000), SEGMENT);
    assert.equal(tailOf(store, 0, 8), "00000008cbd43194");
    assert.equal(await append(store, SEGMENT - 1000 - PADDING + 1), 2 * SEGMENT);
    assert.equal(tailOf(store, 1, 3096), "00000c18cbd43194");
  });

  test(`${writeMode}: the largest record fills a segment, and a larger one writes nothing`, async () => {
    using dir = scratchDir();
    await using store = await Store.open(dir.path, options);
    const start = store.log.end;
    for (const sizes of [[SEGMENT - PADDING + 1], [3 * SEGMENT], [2044, 2044 - BATCH_MARKER + 1]]) {
      await assert.rejects(append(store, ...sizes), { code: "too_large" });
    }
    assert.deepEqual([store.log.end, store.queues.of("t", 0).nextOffset], [start, 0]);
    assert.equal(await append(store, SEGMENT - PADDING), SEGMENT);
    assert.equal(await append(store, 2044, 2044 - BATCH_MARKER), 2 * SEGMENT);
    await store.close();
    await using reopened = await Store.open(dir.path, options);
    assert.equal(reopened.queues.of("t", 0).nextOffset, 3);
  });

  test(`${writeMode}: a batch moves whole to the next segment, though its first record would fit`, async () => {
    using dir = scratchDir();
    await using store = await Store.open(dir.path, options);
    assert.equal(await append(store, 200, 3800), SEGMENT);
  });
}
