/** Signatures, the ACL file, and the settings that open a port. */
import assert from "node:assert/strict";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { after, test } from "node:test";
import { readAclFile } from "../../../src/access/acl-file.ts";
import { open } from "../../../src/index.ts";
import { brokerPortOf } from "../../../src/rocketmq/protocol/addresses.ts";
import { launch, ON_DENO, PATIENT, ROOT, runCommand, scratchDir, until } from "../../support/server.ts";
import { captureLog, captureWarnings } from "../../support/warnings.ts";
import { Client, logOffsetOf, prepare, startRig } from "./support.ts";

const ACL = `# Accounts
globalWhiteRemoteAddresses:
accounts:
  - accessKey: ak
    secretKey: sk
    admin: true

  - accessKey: shop
    secretKey: 00123456
    whiteRemoteAddress:
    admin: False
    defaultTopicPerm: DENY
    topicPerms:
      - orders=PUB|SUB
      - audit = pub
      - "%DLQ%others=PUB"
    groupPerms:
      - billing=SUB
`;
const command = process.versions.bun ? [process.execPath, join(ROOT, "src/cli/main.ts")] : ON_DENO;

const dir = scratchDir();
after(() => dir[Symbol.dispose]());

function aclFile(content) {
  const path = join(dir.path, "plain_acl.yml");
  writeFileSync(path, content);
  return path;
}

test("requests must be signed, and an account has only its rights, from a file as Windows saves it", async () => {
  const rocketmqAcl = aclFile(`\ufeff${ACL.replaceAll("\n", "\r\n")}`);
  await using rig = await startRig({ settings: { rocketmqAcl } });
  const admin = await rig.client({ accessKey: "ak", secret: "sk" });
  const shop = await rig.client({ accessKey: "shop", secret: "00123456", binary: true });
  const secret = await admin.send("secrets", "x", { TRAN_MSG: "true", PGROUP: "makers" });
  const plain = await admin.send("secrets", "x");
  for (const topic of ["orders", "audit"]) assert.equal((await shop.send(topic, "体")).code, 0);
  assert.deepEqual((await shop.pull("orders", "billing", 0)).texts, ["体"]);
  assert.equal((await shop.join("c", "billing", { orders: "*", "%RETRY%billing": "*" })).code, 0);
  assert.deepEqual((await shop.ok(206)).json().topicList, ["audit", "orders", "%RETRY%billing"]);
  await admin.join("c", "others", {});
  assert.deepEqual(Object.keys((await shop.ok(201)).json().subscriptionGroupTable), ["billing"]);

  const stranger = await rig.client();
  await stranger.ok(105, { topic: "orders" });
  const refused = [
    stranger.send("orders", "x"),
    stranger.ask(206),
    (await rig.client({ accessKey: "shop", secret: "123456" })).send("orders", "x"),
    (await rig.client({ accessKey: "nobody", secret: "sk" })).send("orders", "x"),
    shop.send("secrets", "x"),
    shop.send("%RETRY%others", "x"),
    shop.pull("audit", "billing", 0),
    shop.pull("orders", "others", 0),
    shop.pull("%RETRY%others", "billing", 0),
    shop.join("c", "others", {}),
    shop.ask(15, { topic: "orders", consumerGroup: "others", queueId: 0, commitOffset: 1 }),
    shop.ask(12, { topic: "secrets", key: "k" }),
    shop.ask(33, { offset: logOffsetOf(plain), topic: "orders" }),
    shop.ask(36, { offset: logOffsetOf(plain), group: "billing", originTopic: "orders" }),
    shop.end(logOffsetOf(secret), 8),
    shop.ask(41, {}, { clientId: "c", consumerGroup: "others", mqSet: [] }),
    shop.ask(
      41,
      {},
      { clientId: "c", consumerGroup: "billing", mqSet: [{ brokerName: "b", queueId: 0, topic: "secrets" }] },
    ),
    shop.send("%DLQ%others", "x", { RETRY_TOPIC: "orders" }),
    shop.ask(315, { statsName: "TOPIC_PUT_NUMS", statsKey: "secrets" }),
    shop.ask(315, { statsName: "GROUP_GET_NUMS", statsKey: "orders@others" }),
    shop.ask(352, { group: "others" }),
    shop.send("RMQ_SYS_TRACE_TOPIC", "x"),
    ...[17, 207, 215, 222, 328].map((code) => shop.ask(code, { topic: "orders" })),
  ];
  assert.deepEqual(
    (await Promise.all(refused)).map(({ code }) => code),
    refused.map(() => 16),
  );

  // A signature worked out elsewhere. Go leaves its token unsigned, and a body is always signed.
  const signed = {
    AccessKey: "ak",
    queueId: "0",
    topic: "orders",
    Signature: "OyqNmRY9fHiTbytrvonMr8OVJE0=",
  };
  assert.equal((await stranger.ask(30, signed)).code, 0);
  assert.equal((await stranger.ask(30, { ...signed, SecurityToken: "t" })).code, 0);
  assert.equal((await stranger.ask(30, signed, "body")).code, 16);
  assert.equal((await stranger.ask(30, { ...signed, queueId: "1" })).code, 16);
});

test("refusals and destructive requests are logged with their account, and never a secret", async () => {
  await using rig = await startRig({ settings: { rocketmqAcl: aclFile(ACL) } });
  await rig.mq.send("orders", "x");
  const admin = await rig.client({ accessKey: "ak", secret: "sk" });
  const shop = await rig.client({ accessKey: "shop", secret: "00123456" });
  const swapped = await rig.client({ accessKey: "00123456", secret: "shop" });
  using log = captureLog();
  for (const client of [swapped, swapped, shop, shop, admin]) await client.ask(215, { topic: "orders" });
  assert.deepEqual(
    log.lines.map((line) => line.split(";")[0]),
    [
      "Refused RocketMQ's deleteTopic to a caller at 127.0.0.1: The signature is wrong",
      `Refused RocketMQ's deleteTopic to the account "shop" at 127.0.0.1: The account "shop" lacks admin`,
      `RocketMQ's deleteTopic {"topic":"orders"} by the account "ak" at 127.0.0.1`,
    ],
  );
});

test("a reload closes the connections of a changed account alone, and a bad file changes nothing", async () => {
  using store = scratchDir();
  await using mq = await open(store.path, { port: 0, rocketmqPort: 0, rocketmqAcl: aclFile(ACL) });
  await using clients = new AsyncDisposableStack();
  const signIn = async (accessKey, secret) =>
    clients.use(await Client.open(Number(mq.rocketmq[0].split(":")[1]), { accessKey, secret }));
  const codeOf = async (client) => (await client.send("orders", "x")).code;
  const [admin, shop] = [await signIn("ak", "sk"), await signIn("shop", "00123456")];
  assert.deepEqual([await codeOf(admin), await codeOf(shop)], [0, 0]);

  aclFile(ACL.replace("secretKey: sk", "secretKey: rotated"));
  await mq.reloadAccess();
  await until(() => admin.isClosed);
  aclFile("accounts: []");
  await assert.rejects(mq.reloadAccess(), /accounts is empty/);
  const callers = [shop, await signIn("ak", "sk"), await signIn("ak", "rotated")];
  assert.deepEqual(await Promise.all(callers.map(codeOf)), [0, 16, 0]);
});

test("a faulty ACL file is refused with its cause, and never shows a secret", () => {
  const faults = [
    [Buffer.from(`\ufeff${ACL}`, "utf16le"), /UTF-16/],
    ["", /accounts is missing/],
    ["accounts: []", /accounts is empty/],
    [ACL.replace("    secretKey: 00123456", "\tsecretKey: 00123456"), /not valid YAML at line \d+/],
    [
      ACL.replace("secretKey: 00123456", "secretkey: 00123456"),
      /accounts\.1\.secretKey is missing, misspelt/,
    ],
    [ACL.replace("secretKey: 00123456", "secretKey: *00123456"), /not valid YAML/],
    [ACL.replace("PUB|SUB", "00123456"), /topicPerms\.0 must be a name/],
    [ACL.replace("Address:", "Address: { a: 00123456 }"), /whiteRemoteAddress must be an address/],
    [ACL.replace("shop", "ak"), /repeats an accessKey/],
  ];
  for (const [content, cause] of faults) {
    assert.throws(
      () => readAclFile(aclFile(content)),
      (error) => {
        assert.match(error.message, cause);
        assert.doesNotMatch(error.message, /00123456/);
        return error.code === "invalid_setting";
      },
    );
  }
});

/** The keys and values of the file that RocketMQ 4.9 ships. */
const STOCK_ACL = `globalWhiteRemoteAddresses:
  - 10.10.103.*
  - 192.168.0.*
accounts:
  - accessKey: RocketMQ
    secretKey: 12345678
    whiteRemoteAddress:
    admin: false
    defaultTopicPerm: DENY
    defaultGroupPerm: SUB
    topicPerms: [topicA=DENY, topicB=PUB|SUB, topicC=SUB]
    groupPerms: [groupA=DENY, groupB=PUB|SUB, groupC=SUB]
  - accessKey: rocketmq2
    secretKey: 12345678
    whiteRemoteAddress: 192.168.1.*
    admin: true
`;

test("RocketMQ's stock ACL file works on loopback, and a listed address must sign like any other", async () => {
  using warnings = captureWarnings();
  const rocketmqAcl = aclFile(STOCK_ACL.replace("10.10.103.*", "127.0.0.1"));
  await using rig = await startRig({ settings: { rocketmqAcl } });
  const signed = await rig.client({ accessKey: "RocketMQ", secret: "12345678" });
  const replies = [
    signed.send("topicB", "x"),
    signed.send("topicA", "x"),
    (await rig.client()).send("topicB", "x"),
  ];
  assert.deepEqual(
    (await Promise.all(replies)).map(({ code }) => code),
    [0, 16, 16],
  );
  const told = warnings.lines.filter((line) => line.startsWith("The ACL file"));
  assert.equal(told.length, 2);
  assert.match(told[0], /accounts\.0 the secretKey of RocketMQ's sample file/);
  assert.match(told[1], /ignores globalWhiteRemoteAddresses and whiteRemoteAddress/);
});

test("the stock ACL file cannot guard a port, for its secrets are public", () => {
  using warnings = captureWarnings();
  for (const open of [{ host: "0.0.0.0" }, { token: "secret" }]) {
    const check = (content, more = {}) => prepare({ ...open, rocketmqAcl: aclFile(content), ...more });
    assert.throws(
      () => check(STOCK_ACL),
      /sample file, so anyone can sign as it; give each account a secret/,
    );
    check(STOCK_ACL, { insecure: true });
    check(STOCK_ACL.replaceAll("12345678", "its-own"));
    // A file that lists no address is only warned of.
    warnings.lines.length = 0;
    check(ACL.replace("00123456", "12345678").replace("Address:", "Address: null"));
    assert.match(warnings.lines.join("\n"), /^.*accounts\.1 the secretKey of RocketMQ's sample file.*$/);
  }
});

test("a port without credentials needs loopback and no tokens, or --insecure", () => {
  for (const open of [{ host: "0.0.0.0" }, { token: "secret" }]) {
    assert.throws(() => prepare(open), /add --rocketmq-acl, or --insecure/);
    prepare({ ...open, insecure: true });
    prepare({ ...open, rocketmqAcl: aclFile(ACL) });
  }
  assert.throws(() => prepare({ delayLevels: "1s soon" }), /delayLevels/);
  assert.throws(() => prepare({ rocketmqAdvertise: "http://host" }), /rocketmqAdvertise/);
});

test("the broker's port is the advertised one, or else the last that is neither 9876 nor a VIP port", () => {
  const advertised = ["mq:5000", "[fd00::5]:5000", "mq", "mq:7000"];
  assert.deepEqual(
    advertised.map((address) => brokerPortOf([5000, 6000], address)),
    [5000, 5000, 6000, 6000],
  );
  const orders = [[9876, 10911], [10911, 9876], [9876, 10911, 10909], [9876], [5000, 6000]];
  assert.deepEqual(
    orders.map((ports) => brokerPortOf(ports, undefined)),
    [10911, 10911, 10911, 9876, 6000],
  );
});

test("serve answers on each port and the VIP port, and stops cleanly", PATIENT, async () => {
  const store = join(dir.path, "store");
  const base = ["serve", "--dir", store, "--port", "0"];
  const idle = await runCommand([...base, "--rocketmq-acl", "acl.yml"], { command });
  assert.deepEqual([idle.code, /add --rocketmq-port/.test(idle.stderr), existsSync(store)], [2, true, false]);

  const flags =
    "--rocketmq-port 0 --rocketmq-port 0 --rocketmq-advertise localhost --broker-name b7 --cluster-name c7";
  await using server = launch([...base, ...flags.split(" ")], { command });
  const [, first, second] = await server.printed(/clients on 127.0.0.1:(\d+) and 127.0.0.1:(\d+)\n/);
  using nameServer = await Client.open(Number(first));
  const { brokerDatas } = (await nameServer.ok(105, { topic: "TBW102" })).json();
  assert.deepEqual(brokerDatas, [
    { brokerAddrs: { 0: `localhost:${second}` }, brokerName: "b7", cluster: "c7" },
  ]);
  const vip = await Client.open(second - 2).catch(() => undefined);
  const reply = await vip?.send("orders", "x");
  server.signal("SIGTERM");
  const { code, stderr } = await server.ended;
  assert.equal(code, 0);
  // The system chose the broker's port, and may have given the one below it to another program.
  assert.ok(reply?.code === 0 || /cannot use the VIP channel/.test(stderr));
});
