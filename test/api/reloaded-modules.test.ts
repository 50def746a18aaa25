import assert from "node:assert/strict";
import { test } from "node:test";
import { isRepeat } from "../../src/api/repeats.ts";
import { BrokerError } from "../../src/runtime/errors.ts";

const anotherCopy = (path) => import(`../../src/${path}?again`);

test("errors and repeats are known across copies of their modules, as after a hot reload", async () => {
  const { BrokerError: Older } = await anotherCopy("runtime/errors.ts");
  assert.notEqual(Older, BrokerError);
  class Special extends BrokerError {}
  const values = [Older, Special].map((Kind) => new Kind("internal", { problem: "" }));
  values.push(new Error(), null);
  assert.deepEqual(
    values.map((value) => value instanceof BrokerError),
    [true, true, false, false],
  );
  assert.deepEqual(
    values.map((value) => value instanceof Special),
    [false, true, false, false],
  );
  assert.ok(isRepeat((await anotherCopy("api/repeats.ts")).markRepeat({})));
});
