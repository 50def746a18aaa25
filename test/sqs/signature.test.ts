import assert from "node:assert/strict";
import { test } from "node:test";
import { Grant } from "../../src/access/grant.ts";
import {
  bareEndpoint,
  form,
  get,
  JSON_TYPE,
  json,
  keyFileOf,
  secretOf,
  sign,
  startSqs,
  withHeaders,
} from "./wire-support.ts";

const NOW = Date.parse("2026-01-01T00:00:00Z");
const MINUTE = 60_000;
const HOST = { host: "mq.example:9324" };
const LIST = withHeaders(json("ListQueues"), HOST);
const WRONG = "403 SignatureDoesNotMatch";

/** It answers with the region and the key that the action is told of. */
function endpointAt(nowMs, secret = secretOf("app")) {
  const keys = new Map([["app", { id: "app", secret, grant: new Grant(), label: "app" }]]);
  const run = (_action, _input, { region, senderId }) => ({ NextToken: `${region} ${senderId}` });
  return bareEndpoint(run, { keys, clock: { now: () => nowMs } });
}

test("signatures that other programs made are accepted", async () => {
  const { send } = endpointAt(NOW, "secret");
  const authorization =
    "AWS4-HMAC-SHA256 Credential=app/20260101/us-east-1/sqs/aws4_request, " +
    "SignedHeaders=content-type;host;x-amz-date;x-amz-target, " +
    "Signature=cfad760d292c244bd72dbd956a6c1f3ac9d2358cbdabfa55ffca9a50a54abd81";
  for (const header of [authorization, authorization.replaceAll(", ", ",")]) {
    const request = withHeaders(LIST, { "x-amz-date": "20260101T000000Z", authorization: header });
    assert.equal((await send(request)).outcome, "200");
  }
  // By botocore's SigV4QueryAuth.
  const path =
    "/000000000000/a%20b?Action=SendMessage&MessageBody=%C3%A9%20%2A%2B~%2F&X-Amz-Algorithm=AWS4-HMAC-SHA" +
    "256&X-Amz-Credential=app%2F20260101%2Feu-west-1%2Fsqs%2Faws4_request&X-Amz-Date=20260101T000000Z&X-A" +
    "mz-Expires=60&X-Amz-SignedHeaders=host&X-Amz-Signature=69cf155ddb5e708c0e4ee7b739c6bcf7b60edb3f2514d" +
    "817ec76dc9dfbd72449";
  assert.equal((await send({ method: "GET", path, headers: HOST })).outcome, "200");
});

test("any region is taken, and the action learns it and the key", async () => {
  const { send } = endpointAt(NOW);
  for (const [region, told] of [
    ["eu-west-3", "eu-west-3"],
    ["local", "local"],
    ["a:b", "us-east-1"],
    ["eu-west-3", "eu-west-3"],
  ])
    assert.equal((await send(sign(LIST, { id: "app", at: NOW, region }))).json().NextToken, `${told} app`);
});

test("each fault of a signature has AWS's code, in both protocols", async () => {
  const { send } = endpointAt(NOW);
  for (const request of [LIST, withHeaders(form({ Action: "ListQueues" }), HOST)]) {
    const signed = (options = {}) => sign(request, { id: "app", at: NOW, ...options });
    const edited = (from, to) =>
      withHeaders(signed(), { authorization: signed().headers.authorization.replace(from, to) });
    for (const [given, outcome, words = /./] of [
      [signed(), "200"],
      [signed({ at: NOW - 15 * MINUTE }), "200"],
      [signed({ at: NOW + 15 * MINUTE }), "200"],
      [request, "403 MissingAuthenticationToken"],
      [signed({ id: "other" }), "403 InvalidClientTokenId"],
      [signed({ secret: "wrong" }), WRONG, /we calculated/],
      [
        signed({ at: NOW - 15 * MINUTE - 1000 }),
        WRONG,
        /Signature expired: 20251231T234459Z is now earlier than 20251231T234500Z/,
      ],
      [signed({ at: NOW + 15 * MINUTE + 1000 }), WRONG, /not yet current/],
      [signed({ date: "20251231" }), WRONG, /Date in Credential/],
      [signed({ service: "s3" }), WRONG, /correct service/],
      [signed({ unsigned: ["host"] }), WRONG, /'Host'/],
      [withHeaders(signed(), { host: "other.example:9324" }), WRONG],
      [{ ...signed(), body: `${request.body} ` }, WRONG],
      [{ ...signed(), path: "/?a=b" }, WRONG],
      [edited(/.$/, ""), WRONG],
      [edited(/$/, "zz"), WRONG],
      [edited(/, Signature.*/, ""), "403 IncompleteSignature"],
      [edited("HMAC", "ECDSA-P256"), "403 IncompleteSignature"],
      [edited(/.*/, "Bearer token"), "403 IncompleteSignature"],
      [withHeaders(signed(), { "x-amz-date": "20261301T000000Z" }), "403 IncompleteSignature"],
    ]) {
      const answer = await send(given);
      assert.equal(answer.outcome, outcome, JSON.stringify(given));
      assert.match(answer.text, words);
    }
  }
});

test("a presigned URL holds until it expires, and only for what it says", async () => {
  const request = withHeaders(get({ Action: "SendMessage", MessageBody: "a b" }, "/000000000000/q"), HOST);
  const url = sign(request, { id: "app", at: NOW, expires: 3600 });
  const outcomeAt = async (nowMs, given) => (await endpointAt(nowMs).send(given)).outcome;
  assert.equal(await outcomeAt(NOW + 60 * MINUTE, url), "200");
  assert.equal(await outcomeAt(NOW + 60 * MINUTE + 1, url), WRONG);
  assert.equal(await outcomeAt(NOW - 16 * MINUTE, url), WRONG);
  for (const [from, to] of [
    ["=3600", "=7200"],
    ["/q", "/r"],
    [/$/, "&Action=PurgeQueue"],
  ])
    assert.equal(await outcomeAt(NOW, { ...url, path: url.path.replace(from, to) }), WRONG);
  for (const expires of [604_801, -1, ""])
    assert.equal(
      await outcomeAt(NOW, sign(request, { id: "app", at: NOW, expires })),
      "403 IncompleteSignature",
    );
});

test("an unsigned header cannot turn a signed request into another action", async () => {
  const { send } = endpointAt(NOW);
  const post = { ...get({ Action: "SendMessage" }, "/000000000000/q"), method: "POST", headers: HOST };
  const url = sign(post, { id: "app", at: NOW, expires: 60 });
  assert.equal((await send(url)).outcome, "200");
  const purge = withHeaders(url, { "content-type": JSON_TYPE, "x-amz-target": "AmazonSQS.PurgeQueue" });
  assert.equal((await send(purge)).outcome, WRONG);
});

test("over a socket, spaces, repeated headers and an encoded path are signed as AWS signs them", async () => {
  await using sqs = await startSqs({ keys: keyFileOf("app") });
  for (const request of [
    withHeaders(json("ListQueues"), { "x-note": "a   b,  c" }),
    withHeaders(json("ListQueues"), { "x-note": ["b", "a"] }),
    json("ListQueues", {}, "/a%20b/c%2Fd/e!f"),
    get([
      ["Action", "ListQueues"],
      ["a", "2"],
      ["a", "10"],
      ["a-b", "(*)"],
      ["QueueNamePrefix", "é +~"],
    ]),
  ])
    assert.equal((await sqs.sendAs("app", request)).outcome, "200", JSON.stringify(request));
});

test("with no keys, any signature passes, and so does none", async () => {
  const { send } = bareEndpoint((_action, _input, { region }) => ({ NextToken: region }));
  const list = withHeaders(LIST, { host: "localhost" });
  for (const [request, region] of [
    [list, "us-east-1"],
    [withHeaders(list, { authorization: "nonsense" }), "us-east-1"],
    [sign(list, { id: "x", secret: "y", at: 0, region: "eu-west-1" }), "eu-west-1"],
  ])
    assert.deepEqual((await send(request)).json(), { NextToken: region });
});
