import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { open } from "../../src/index.ts";
import { ELSEWHERE, makeCertificate } from "../support/network.ts";
import { EXECUTABLE, launch, ON_DENO, PATIENT, scratchDir, until } from "../support/server.ts";
import { waitingPolls } from "../support/waiting.ts";
import { captureLog } from "../support/warnings.ts";
import { clientOf, form, get, json, keyFileOf, secretOf, startSqs, withHeaders } from "./wire-support.ts";

const DENIED = "403 AccessDenied";
const BROWSER = { "user-agent": "Mozilla/5.0 (X11; Linux x86_64)" };
const LIST = get({ Action: "ListQueues" });

test("settings that would leave SQS open, or that mean nothing, are refused before a store is made", async () => {
  using dir = scratchDir();
  const store = join(dir.path, "store");
  for (const [options, message] of [
    [{ host: ELSEWHERE, token: "t" }, /is not loopback, so anyone who reaches --sqs-port.*add --sqs-keys/],
    [{ token: "t" }, /SQS's clients show no token.*add --sqs-keys/],
    [{ sqsKeys: join(dir.path, "missing") }, /Cannot read the key file/],
    [{ sqsPort: undefined, sqsKeys: "keys" }, /--sqs-keys is for SQS's clients.*add --sqs-port/],
    [{ sqsUrl: "https://example.com/sqs" }, /with no path/],
    [{ port: undefined }, /sqsPort is for serving/],
  ]) {
    await assert.rejects(open(store, { port: 0, sqsPort: 0, ...options }), {
      code: "invalid_setting",
      message,
    });
    assert.ok(!existsSync(store));
  }
  await using insecure = await startSqs({ token: "t", insecure: true });
  assert.equal((await insecure.send(LIST)).outcome, "200");

  const sqsPort = Number(insecure.address.split(":")[1]);
  await assert.rejects(open(store, { port: 0, sqsPort }), /it is in use.*--sqs-port/);
  await using second = await open(store, { port: 0 });
  assert.deepEqual(second.sqs, []);
});

test("no page of another site can act, even by a GET with no Origin", async () => {
  await using sqs = await startSqs({ allowHost: "mq.internal" });
  const create = { Action: "CreateQueue", QueueName: "planted" };
  for (const request of [
    withHeaders(form(create), { origin: "https://other.example" }),
    withHeaders(json("CreateQueue", create), { origin: "null" }),
    withHeaders(form(create), { origin: "http://127.0.0.1:1" }),
    withHeaders(form(create), { host: "rebound.example", origin: "http://rebound.example" }),
    withHeaders(get(create), { host: "rebound.example", "sec-fetch-site": "same-origin" }),
    withHeaders(get(create), { "sec-fetch-site": "cross-site" }),
    withHeaders(get(create), { "sec-fetch-site": "same-site" }),
    withHeaders(get(create), { referer: "http://other.example/page" }),
    withHeaders(get(create), { ...BROWSER, host: `${ELSEWHERE}:9324` }),
  ]) {
    const { outcome, headers } = await sqs.send(request);
    assert.deepEqual(
      [outcome, headers["access-control-allow-origin"]],
      [DENIED, undefined],
      JSON.stringify(request),
    );
  }
  assert.deepEqual(await sqs.mq.topics(), []);
  for (const request of [
    withHeaders(LIST, { host: "mq.internal:9324" }),
    withHeaders(LIST, { ...BROWSER, "sec-fetch-site": "none" }),
    withHeaders(form({ Action: "ListQueues" }), BROWSER),
  ])
    assert.equal((await sqs.send(request)).outcome, "200", JSON.stringify(request));
});

test("with keys any name is answered, and only an allowed origin gets in, with CORS", async () => {
  const origin = "https://app.example";
  await using sqs = await startSqs({ keys: keyFileOf("app"), allowOrigin: origin });
  const outcomeWith = async (headers) => (await sqs.sendAs("app", withHeaders(LIST, headers))).outcome;
  assert.equal(await outcomeWith({ host: "any.example", ...BROWSER }), "200");
  assert.equal(await outcomeWith({ "sec-fetch-site": "cross-site", referer: `${origin}/page` }), "200");
  assert.equal(await outcomeWith({ "sec-fetch-site": "cross-site" }), DENIED);
  assert.equal(await outcomeWith({ origin: "https://other.example" }), DENIED);
  const asked = {
    "access-control-request-method": "POST",
    "access-control-request-headers": "authorization",
  };
  const preflight = await sqs.send({ method: "OPTIONS", path: "/", headers: { origin, ...asked } });
  const unsigned = await sqs.send(withHeaders(LIST, { origin }));
  assert.deepEqual(
    [preflight, unsigned].map(({ outcome, headers }) => [outcome, headers["access-control-allow-origin"]]),
    [
      ["204", origin],
      ["403 MissingAuthenticationToken", origin],
    ],
  );
});

test("a key has only its rights, on only its queues", async () => {
  const keys = keyFileOf(
    "root",
    "sender send mine,mine.fifo",
    "worker consume mine*",
    "reader read",
    "owner admin mine",
  );
  await using sqs = await startSqs({ keys });
  for (const input of [
    { QueueName: "mine" },
    { QueueName: "theirs" },
    { QueueName: "mine.fifo", Attributes: { FifoQueue: "true" } },
  ])
    await sqs.sendAs("root", json("CreateQueue", input));
  const message = { MessageBody: "m", MessageGroupId: "g", MessageDeduplicationId: "d" };
  for (const [action, input, allowed] of [
    ["SendMessage", { QueueUrl: "mine", MessageBody: "m" }, ["sender", "owner"]],
    ["SendMessage", { QueueUrl: "mine.fifo", ...message }, ["sender"]],
    ["SendMessage", { QueueUrl: "theirs", MessageBody: "m" }, []],
    ["SendMessage", { QueueUrl: "absent", MessageBody: "m" }, []],
    ["ReceiveMessage", { QueueUrl: "mine" }, ["worker", "owner"]],
    ["GetQueueUrl", { QueueName: "theirs" }, ["reader"]],
    ["PurgeQueue", { QueueUrl: "mine" }, ["owner"]],
    ["DeleteQueue", { QueueUrl: "theirs" }, []],
  ]) {
    for (const id of ["sender", "worker", "reader", "owner"]) {
      const { outcome } = await sqs.sendAs(id, json(action, input));
      assert.equal(
        outcome,
        allowed.includes(id) ? "200" : DENIED,
        `${id} ${action} ${JSON.stringify(input)}`,
      );
    }
  }
});

test("the log names who was refused and who destroyed, and shows no secret", async () => {
  await using sqs = await startSqs({ keys: keyFileOf("root name=ops", "sender send") });
  await sqs.sendAs("root", json("CreateQueue", { QueueName: "q" }));
  using log = captureLog();
  const purge = json("PurgeQueue", { QueueUrl: "q" });
  await sqs.sendAs("sender", purge);
  await sqs.sendAs("root", purge);
  await sqs.sendAs("swapped-secret", purge);
  const text = log.lines.join("\n");
  assert.match(
    text,
    /Refused PurgeQueue to the access key on line 2 at 127\.0\.0\.1: .*lacks the right admin/,
  );
  assert.match(text, /PurgeQueue .* by the access key "ops" at 127\.0\.0\.1/);
  assert.match(text, /Refused an SQS request to a caller at 127\.0\.0\.1/);
  assert.doesNotMatch(text, /swapped|made\+up/);
});

test(
  "a reload ends the polls that it no longer allows, and a bad file changes nothing",
  PATIENT,
  async () => {
    const ids = ["kept", "gone", "narrowed", "rotated"];
    await using sqs = await startSqs({ keys: keyFileOf(...ids) });
    await sqs.sendAs("kept", json("CreateQueue", { QueueName: "q" }));
    const [kept, ...ended] = ids.map((id) =>
      sqs.sendAs(id, json("ReceiveMessage", { QueueUrl: "q", WaitTimeSeconds: 20 })),
    );
    await until(() => waitingPolls() === ids.length);
    const secret = secretOf("new");
    writeFileSync(sqs.sqsKeys, `${keyFileOf("added", "narrowed send", "kept consume q")}\nrotated ${secret}`);
    await sqs.mq.reloadAccess();
    assert.deepEqual(
      (await Promise.all(ended)).map(({ code }) => code),
      ["InvalidClientTokenId", "AccessDenied", "InvalidClientTokenId"],
    );
    for (const bad of [keyFileOf("gone", "kept sned"), ""]) {
      writeFileSync(sqs.sqsKeys, bad);
      await assert.rejects(sqs.mq.reloadAccess(), { code: "invalid_setting" });
      const answers = [
        sqs.sendAs("gone", LIST),
        sqs.sendAs("rotated", LIST),
        sqs.sendAs("rotated", LIST, { secret }),
        sqs.send(LIST),
      ];
      assert.deepEqual(
        (await Promise.all(answers)).map(({ status }) => status),
        [403, 403, 200, 403],
      );
    }
    await sqs.sendAs("added", json("SendMessage", { QueueUrl: "q", MessageBody: "afterwards" }));
    assert.equal((await kept).json().Messages[0].Body, "afterwards");
  },
);

for (const [runtime, command] of [
  ["the executable", [EXECUTABLE]],
  ["Deno", ON_DENO],
]) {
  test(`${runtime} serves SQS over TLS, reloads on SIGHUP, and ends polls on SIGTERM`, PATIENT, async () => {
    using dir = scratchDir();
    const renew = (...ids) => {
      writeFileSync(join(dir.path, "keys"), keyFileOf(...ids));
      return { ca: readFileSync(makeCertificate(dir.path, "server").tlsCert, "utf8") };
    };
    const tls = renew("old");
    const args = "serve --port 0 --sqs-port 0 --sqs-keys keys --tls-cert server.crt --tls-key server.key";
    await using server = launch(args.split(" "), { command, cwd: dir.path });
    const [, address] = await server.printed(/answers SQS's clients on (\S+)\n/);
    const create = json("CreateQueue", { QueueName: "q" });
    const { QueueUrl } = (await clientOf(address, tls).sendAs("old", create)).json();
    assert.equal(QueueUrl, `https://${address}/000000000000/q`);
    await assert.rejects(clientOf(address).sendAs("old", create));

    const renewed = renew("new");
    const client = clientOf(address, renewed);
    server.signal("SIGHUP");
    await until(() => server.output.stderr.includes("Read the certificate of SQS again"));
    assert.equal((await client.sendAs("old", create)).outcome, "403 InvalidClientTokenId");

    const poll = client.sendAs("new", json("ReceiveMessage", { QueueUrl, WaitTimeSeconds: 20 }));
    const [, http] = await server.printed(/listening on https:\/\/(\S+)\n/);
    const metrics = () => clientOf(http, renewed).send({ method: "GET", path: "/metrics", headers: {} });
    await until(async () =>
      (await metrics()).text.includes('keelmq_sqs_requests_total{operation="ReceiveMessage"} 1'),
    );
    server.signal("SIGTERM");
    assert.equal((await poll).text, "{}");
    assert.equal((await server.ended).code, 0);
  });
}
