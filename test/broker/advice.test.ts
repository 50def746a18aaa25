import assert from "node:assert/strict";
import { test } from "node:test";
import { rig } from "../support/rig.ts";
import { PATIENT } from "../support/server.ts";
import { warningsOf } from "../support/warnings.ts";

test(
  "advice fits what was asked: deleting a missing topic, and widening a group to all tags",
  PATIENT,
  async () => {
    await using broker = await rig();
    const { mq } = broker;
    await assert.rejects(mq.deleteTopic("nope"), { message: 'There is no topic "nope"; check the name' });
    await mq.putGroup("t", "widened", { tags: ["a"] });
    const [warning] = await warningsOf(() => mq.putGroup("t", "widened", { tags: [] }));
    assert.match(
      warning,
      /now takes every message. That holds for all its workers, also those that asked for tags;/,
    );
  },
);
