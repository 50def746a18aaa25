/** A script that was written against a release gets the same answers from today's broker, with either executable. */
import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { jsonLines } from "../../cli/support.ts";
import { runCommand, scratchDir, serve } from "../../support/server.ts";
import { SLOW } from "../cluster/support.ts";
import { commandsOf } from "./names.ts";
import { builtReleases, once, today } from "./releases.ts";
import { assertAgrees } from "./report.ts";

/** Each line with its exit code. `ID` is the first message's id, and `COPY` a new directory. */
const SCRIPT = [
  ["send orders first --key o-1 --tag paid --prop source=shop --idempotency-key once"],
  ["send orders first --key o-1 --tag paid --prop source=shop --idempotency-key once"],
  ["send orders --lines - --order-key k"],
  ["send orders later --delay 1h"],
  ["get ID"],
  ["tail orders --from earliest --no-follow"],
  ["topics"],
  ["consume orders export --no-follow"],
  ["consume orders billing --no-follow --max-attempts 1 --exec false"],
  ["groups"],
  ["dead orders billing"],
  ["redrive orders billing ID"],
  ["discard orders billing --all"],
  ["seek orders export earliest"],
  ["pause orders export"],
  ["resume orders export"],
  ["status"],
  ["clean"],
  ["backup COPY"],
  ["cluster show"],
  ["cluster groups"],
  ["cluster reassign 0 1", 2],
  ["cluster elect", 2],
  ["cluster set retention=7d", 2],
  ["cluster force 0 1 --lose-writes", 2],
  ["cluster delete-topic orders"],
  ["groups orders", 3],
];

/** What differs from run to run is compared only by its type. */
const VARYING =
  /^(id|url|version|dir|receipt|positions|segments|mapped|disk|tasks|records|start|end)$|At$|Until$|ytes$/;
const steady = (lines) =>
  JSON.parse(JSON.stringify(lines, (name, value) => (VARYING.test(name) ? typeof value : value)));

async function answersOf(client, broker) {
  using dir = scratchDir();
  // The status names the write mode, whose default depends on the release.
  const settings = ["--segment-size", "1MiB", "--write-mode", "buffered"];
  await using server = await serve(["--dir", join(dir.path, "store"), ...settings], broker);
  const values = { COPY: join(dir.path, "copy") };
  const answers = [];
  for (const [line, exitCode = 0] of SCRIPT) {
    const args = [...line.split(" ").map((word) => values[word] ?? word), "--url", server.url];
    const { code, stdout, stderr } = await runCommand(line.includes("--exec") ? args : [...args, "--json"], {
      command: client.command,
      input: "second\nthird\n",
    });
    assert.equal(code, exitCode, `${line}: ${stderr}`);
    values.ID ??= jsonLines(stdout)[0].id;
    answers.push({ line, output: steady(jsonLines(stdout)) });
  }
  return answers;
}

for (const release of builtReleases()) {
  const answersOfRelease = once(() => answersOf(release, release));
  for (const client of [release, today]) {
    test(
      `the command line of ${client.name} gets from today's broker what ${release.name} answered`,
      SLOW,
      async () => {
        assertAgrees(await answersOfRelease(), await answersOf(client, today));
      },
    );
  }

  test(`the script uses every command of ${release.name} that calls a broker`, SLOW, async () => {
    const calling = (await commandsOf(release)).filter(({ help }) => help.includes("--url <URL>"));
    assert.ok(calling.length > 20);
    const unused = calling.filter(({ name }) => !SCRIPT.some(([line]) => `keelmq ${line}`.startsWith(name)));
    assert.deepEqual(unused, []);
  });
}
