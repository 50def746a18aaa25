import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { schemathesis } from "../../../scripts/outside-tools.ts";
import { connect } from "../../../src/client/index.ts";
import { launch, ROOT, scratchDir, serve } from "../../support/server.ts";

const SCHEMATHESIS = schemathesis();
const TOKEN = "a-token-for-schemathesis-0123456789";

/** Messages of every kind and in every state, so that the answers have something in them. */
async function fill(mq) {
  const options = { keys: ["k"], tag: "paid", properties: { a: "b" } };
  const first = await mq.send("orders", { total: 42 }, { ...options, orderKey: "alice" });
  await mq.sendBatch("orders", Array(50).fill({ ...options, body: Uint8Array.of(0xff) }));
  const delayed = await mq.send("orders", "later", { delay: "1h" });
  const toCommit = await mq.send("orders", "yes", { prepare: true });
  const toRollBack = await mq.send("orders", "no", { prepare: true });
  await mq.putSchedule("orders", "nightly", { ...options, cron: "0 2 * * *", body: "go", priority: 3 });
  await mq.putGroup("spare", "billing");
  const [dead, retried, leased] = (await mq.receive("orders", "billing", { max: 3 })).messages;
  await mq.settle("orders", "billing", {
    dead: [{ receipt: dead.receipt, error: "declined" }],
    retry: [{ receipt: retried.receipt, error: "timed out", delay: 0 }],
  });
  return {
    MESSAGE_ID: first.id,
    DELAYED_ID: delayed.id,
    COMMIT_ID: toCommit.id,
    ROLLBACK_ID: toRollBack.id,
    RECEIPT: leased.receipt,
  };
}

test("Schemathesis finds no 5xx, and no answer that departs from the document", {
  timeout: 300_000,
}, async () => {
  using dir = scratchDir();
  await using server = await serve(["--dir", join(dir.path, "store")], { env: { KEELMQ_TOKEN: TOKEN } });
  await using mq = connect(server.url, { token: TOKEN });
  const config = ["--config-file", join(ROOT, "test/system/tools/schemathesis.toml")];
  const target = [
    `${server.url}/openapi.json`,
    "--url",
    server.url,
    "--header",
    `Authorization: Bearer ${TOKEN}`,
  ];
  const ids = await fill(mq);
  const sentBefore = (await mq.status()).totals.sent;
  await using fuzzer = launch([...config, "run", ...target], {
    command: [SCHEMATHESIS],
    cwd: dir.path,
    env: { ...ids, NO_COLOR: "1", NO_PROXY: "127.0.0.1" },
  });
  const { code, stdout, stderr } = await fuzzer.ended;
  assert.equal(code, 0, stdout + stderr);
  console.log(stdout.slice(stdout.indexOf("SUMMARY")));
  assert.ok((await mq.status()).totals.sent > sentBefore, "its sends got past the token and the schemas");
  server.signal("SIGTERM");
  assert.equal((await server.ended).code, 0);
});
