import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Keyring } from "../../src/access/keyring.ts";
import { scratchDir } from "../support/server.ts";
import { captureWarnings } from "../support/warnings.ts";

const CLEAN =
  "# Who may do what\nAa1\nBb2 send orders,logs-* # The shop\nCc3 send,consume\nDd4 admin send,\nEe5 consume orders groups=a,b-* name=Shop\nFf6 name=ops\n";

function keyringOf(content, token = undefined) {
  using dir = scratchDir();
  const file = join(dir.path, "tokens.txt");
  writeFileSync(file, content);
  return new Keyring(token, file);
}

test("a file as people save it gives what a clean one does", () => {
  const all = ["send", "read", "consume", "monitor", "admin"];
  for (const text of [
    CLEAN,
    `\ufeff${CLEAN.replaceAll("\n", "\r\n")}`,
    `\ufeff${CLEAN.slice(CLEAN.indexOf("Aa1"))}`,
    CLEAN.replaceAll("\n", "\r"),
    CLEAN.trimEnd(),
    CLEAN.replaceAll("\n", " \n\n\t"),
    CLEAN.replaceAll(" ", "\t\u00a0"),
    CLEAN.replace("send,consume", "Send, CONSUME").replace("orders,", "orders , "),
    CLEAN.replace("groups=a,b-* name=Shop", "NAME=Shop Groups=a, b-*"),
    Buffer.from(CLEAN.replace("shop", "café"), "latin1"),
  ]) {
    const keyring = keyringOf(text);
    const grants = ["Aa1", "Bb2", "Cc3", "Dd4"].map((token) => keyring.find(token).grant);
    assert.deepEqual(
      grants.map(({ rights, topics }) => [[...rights], topics]),
      [
        [all, ["*"]],
        [["send"], ["orders", "logs-*"]],
        [["send", "read", "consume"], ["*"]],
        [all, ["send"]],
      ],
    );
    const [shop, ops] = [keyring.find("Ee5"), keyring.find("Ff6")];
    assert.deepEqual(
      [
        shop.label,
        shop.grant.topics,
        shop.grant.groups,
        ops.label,
        [...ops.grant.rights],
        ops.grant.coversAll,
      ],
      ['the token "Shop"', ["orders"], ["a", "b-*"], 'the token "ops"', all, true],
    );
    for (const other of ["", "#", "aa1", "send"]) assert.equal(keyring.find(other), undefined);
  }
});

test("a topic matches exactly, or by the prefix before a star", () => {
  const grant = keyringOf(CLEAN).find("Bb2").grant;
  const topics = ["orders", "orders2", "Orders", "logs-", "logs-eu", "logs", "x-logs-eu", "*", ""];
  assert.deepEqual(
    topics.filter((topic) => grant.covers(topic)),
    ["orders", "logs-", "logs-eu"],
  );
});

test("a token or a topic that is spelt like a newer right keeps its meaning, with a warning", () => {
  using warnings = captureWarnings();
  const keyring = keyringOf("Aa1 send monitor\nread send\nBb2 consume read,\nCc3== send name,groups\n");
  assert.deepEqual(
    ["Aa1", "read", "Bb2", "Cc3=="].map((token) => keyring.find(token).grant.topics),
    [["monitor"], ["*"], ["read"], ["name", "groups"]],
  );
  assert.deepEqual([...keyring.find("Aa1").grant.rights], ["send"]);
  assert.deepEqual(
    warnings.lines.map((line) => line.slice(0, 6)),
    ["Line 1", "Line 2"],
  );
});

test("a bad line is named with its remedy, and none of its words", () => {
  for (const [line, message] of [
    ["s3cret! send", /cannot be a token; use only/],
    ['"s3cret"', /cannot be a token/],
    ["s3cret#note", /cannot be a token/],
    ["s3cret,send,orders", /cannot be a token/],
    ["admin s3cret", /starts with a right; put the token first/],
    ["alice s3cret", /unknown right.*send, consume and admin/],
    ["s3cret orders", /unknown right/],
    ["s3cret send consume", /comma/],
    ["s3cret send a s3cret", /comma/],
    ["s3cret send a*s3cret", /topic.*only at the end/],
    ["s3cret send ,", /unknown right/],
    ["s3cret read monitor", /comma/],
    ["s3cret monitor orders", /tell of them all; give monitor a token of its own/],
    ["s3cret consume group=s3cret", /unknown option/],
    ["s3cret name=shop send", /another word after an option/],
    ["s3cret consume groups=", /group that cannot be one/],
    ["s3cret consume groups=a groups=b", /twice/],
    ["s3cret name=", /name that cannot be one/],
    ["s3cret name=s3cret", /token as its name/],
    ["Aa1 name=later-s3cret\r\nlater-s3cret", /token as its name/],
    ["first-s3cret send", /repeats an earlier token/],
  ]) {
    assert.throws(
      () => keyringOf(`first-s3cret\r\n\r\n${line}\r\n`),
      (error) => {
        assert.equal(error.code, "invalid_setting");
        assert.match(error.message, /^Line 3 of the token file ".*tokens\.txt"/);
        assert.match(error.message, message);
        return !error.message.includes("s3cret");
      },
      line,
    );
  }
});

test("a file that is UTF-16, empty or missing never leaves the broker open", () => {
  assert.throws(() => keyringOf(Buffer.from(`\ufeff${CLEAN}`, "utf16le")), /UTF-16; save the file as UTF-8/);
  assert.throws(() => keyringOf("# None yet\n"), /holds no token/);
  assert.throws(() => new Keyring(undefined, "no-such-file"), /Cannot read the token file "no-such-file"/);
  assert.throws(() => keyringOf(CLEAN, "Bb2"), /also in the token file/);
});
