import assert from "node:assert/strict";
import { test } from "node:test";
import { connect } from "../../src/client/index.ts";
import { PATIENT, scratchDir, serve } from "../support/server.ts";

test("the log tells of a recovery after a crash, and of none after a clean stop", PATIENT, async () => {
  using dir = scratchDir();
  const logOfRunEndedBy = async (signal) => {
    await using server = await serve(["--dir", dir.path]);
    await using mq = connect(server.url);
    await mq.send("t", "x");
    server.signal(signal);
    return (await server.ended).stderr;
  };
  assert.doesNotMatch(await logOfRunEndedBy("SIGKILL"), /recover/i);
  assert.match(
    await logOfRunEndedBy("SIGTERM"),
    /was not closed cleanly.*\n.*Recovered .* in \d+ ms\. Records after its last checkpoint: \d+\. Its log ends at offset [1-9]/,
  );
  assert.doesNotMatch(await logOfRunEndedBy("SIGTERM"), /recover/i);
});
