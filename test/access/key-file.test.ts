import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { readKeyFile } from "../../src/access/key-file.ts";
import { scratchDir } from "../support/server.ts";
import { captureWarnings } from "../support/warnings.ts";

const [FIRST, SECOND] = ["Hush/Hush+0123456789", "Hush0123456789abcde="];
const CLEAN = `ops ${FIRST}\n# The shop\nSHOP ${SECOND} send,consume orders.fifo,logs-* name=shop.fifo # Web\n`;

function keysOf(content) {
  using dir = scratchDir();
  const file = join(dir.path, "keys.txt");
  writeFileSync(file, content);
  return [...readKeyFile(file).values()];
}

test("a key file as people save it gives what a clean one does", () => {
  for (const text of [
    CLEAN,
    `\ufeff${CLEAN.replaceAll("\n", "\r\n")}`,
    CLEAN.replaceAll("\n", "\r"),
    CLEAN.trimEnd(),
    CLEAN.replaceAll("\n", " \n\n\t"),
    CLEAN.replaceAll(" ", "\t\u00a0"),
    CLEAN.replace("send,consume", "Send, CONSUME").replace("fifo,", "fifo , "),
    Buffer.from(CLEAN.replace("Web", "café"), "latin1"),
  ]) {
    assert.deepEqual(
      keysOf(text).map(({ id, secret, grant, label }) => [
        id,
        secret,
        [...grant.rights].join(),
        grant.topics,
        label.replace(/\d+$/, ""),
      ]),
      [
        ["ops", FIRST, "send,read,consume,monitor,admin", ["*"], "the access key on line "],
        ["SHOP", SECOND, "send,read,consume", ["orders--fifo", "logs-*"], 'the access key "shop.fifo"'],
      ],
    );
  }
});

test("a bad line of a key file is named with its remedy, and none of its words", () => {
  for (const [line, problem] of [
    ["Hush", /has no secret/],
    ["app send", /has no secret/],
    ["app Send, consume Hush", /has no secret/],
    ["app name=Hush", /has no secret/],
    ["app #Hush", /has no secret/],
    [`app "${FIRST}"`, /no quotes/],
    [`app ${FIRST}, send`, /commas/],
    [`app = ${FIRST}`, /cannot be a secret/],
    [`app,${FIRST}`, /cannot be a key's id/],
    [`app:${FIRST}`, /cannot be a key's id/],
    ["[default]", /AWS's own tools/],
    [`aws_secret_access_key = ${FIRST}`, /AWS's own tools/],
    [`export AWS_SECRET_ACCESS_KEY=${FIRST}`, /AWS's own tools/],
    ["Access key ID,Secret access key", /AWS's own tools/],
    ["ACCESS_KEY_ID SECRET", /is a heading/],
    [`ops ${SECOND}`, /repeats/],
    [`app ${SECOND} Hush`, /unknown right after its secret/],
    [`app ${SECOND} send q groups=Hush`, /unknown option/],
    ["app Hush0123456789abcdef name=Hush0123456789abcdef", /secret as its name/],
  ]) {
    assert.throws(
      () => keysOf(`ops ${FIRST}\n${line}\n`),
      ({ code, message }) => {
        assert.equal(code, "invalid_setting");
        assert.match(message, /^Line 2 of the key file .*; ./);
        assert.match(message, problem);
        return !message.includes("Hush");
      },
      line,
    );
  }
});

test("a key file that is UTF-16 or empty is refused, and a short secret is warned of", () => {
  assert.throws(() => keysOf(Buffer.from(`\ufeff${CLEAN}`, "utf16le")), /save the file as UTF-8/);
  assert.throws(() => keysOf("# None yet\n"), /holds no access key/);
  using log = captureWarnings();
  assert.equal(keysOf(`${CLEAN}test test`).length, 3);
  assert.equal(log.lines.length, 1);
  assert.match(log.lines[0], /^Line 4 .* has a secret short enough to guess/);
});
