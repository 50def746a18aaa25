/** The first examples of docs/sqs.md, on a broker with no keys, as the page has it. */
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { connect } from "../../../src/index.ts";
import { ROOT, scratchDir, serve, until } from "../../support/server.ts";
import { awscli, python } from "./programs.ts";
import { runClient, SLOW, sqsPortOf, startCelery } from "./support.ts";

const PAGE = readFileSync(join(ROOT, "docs/sqs.md"), "utf8");

function exampleUnder(heading, port) {
  const [, code] = /^```.*\n([^`]*)^```$/m.exec(PAGE.split(`\n## ${heading}\n`)[1]);
  assert.match(code, /127\.0\.0\.1:9324/);
  return code.replaceAll("127.0.0.1:9324", `127.0.0.1:${port}`);
}

test("the page's examples for boto3, the command line and Celery run", SLOW, async () => {
  using dir = scratchDir();
  await using server = await serve(["--dir", join(dir.path, "store"), "--sqs-port", "0"]);
  const port = await sqsPortOf(server);
  const env = { PYTHONPATH: dir.path, PATH: `${dirname(awscli()[0])}:${process.env.PATH}` };
  writeFileSync(join(dir.path, "tasks.py"), exampleUnder("Celery", port));
  await using worker = startCelery(port, env);

  assert.equal(await runClient(python("-c", exampleUnder("boto3", port)), port), "hello\n");
  await runClient(["bash", "-ec", exampleUnder("The AWS command line", port)], port, env);
  await using mq = connect(server.url);
  assert.equal((await mq.read("orders")).messages.length, 2);
  assert.equal((await mq.group("orders", "sqs")).lag, 0);

  await runClient(python("-c", "from tasks import add; add.delay(2, 3)"), port, env);
  await until(() => /\] 5$/m.test(worker.output.stderr));
});
