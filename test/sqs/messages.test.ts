/** Bodies, attributes, digests and batches. The client checks every digest and id on the way. */
import assert from "node:assert/strict";
import { overBothProtocols, SECOND } from "./broker.ts";
import { binary, bodies, INVALID, MISSING, numbered, refused, text } from "./support.ts";

const test = overBothProtocols();

const MIB = 2 ** 20;
const TRACE = "Root=1-5759e988-bd862e3fe1be46a994272793;Sampled=1";
const HANDLE_BATCHES = { DeleteMessageBatch: {}, ChangeMessageVisibilityBatch: { VisibilityTimeout: 0 } };

const withAttributes = (queue, MessageAttributes) => queue.send("m", { MessageAttributes });
const many = (count) => Object.fromEntries(numbered(count).map((name) => [name, text(name)]));
const outcome = ({ Successful, Failed }) => ({
  done: Successful.map(({ Id }) => Id),
  failed: Failed.map(({ Id, Code, SenderFault, Message }) => [Id, Code, SenderFault && Message.length > 0]),
});

test("a body comes back exactly, whatever XML, JSON or a form would make of it", async (sqs) => {
  const queue = await sqs.queue();
  const texts = [
    "a\r\nb\rc\n\td\r",
    '</Body><b a="\'">&amp; &#xD; ]]> <![CDATA[ <!--',
    "a+b=c&d=%20%zz;",
    '{"a": "\\u0000\\n"}',
    "  ",
    "\x20\x7f\x85\u2028\ud7ff\ue000\ufffd\u{10000}\u{10ffff}",
    "\ufeffmarked",
    "null",
  ];
  const sent = await queue.fill(texts);
  const received = await queue.receive();
  assert.deepEqual(bodies(received), texts);
  assert.deepEqual(
    received.map(({ MessageId }) => MessageId),
    sent.map(({ MessageId }) => MessageId),
  );
  assert.equal(new Set(sent.map(({ MessageId }) => MessageId)).size, texts.length);
});

test("a body is never empty, and has only the characters that XML has", async (sqs) => {
  const queue = await sqs.queue();
  for (const body of ["", undefined]) await refused(queue.send(body), MISSING);
  // A form cannot carry half of a surrogate pair.
  const halves = sqs.protocol === "json" ? ["\ud800", "\udfff"] : [];
  for (const character of [..."\0\x08\x0b\x0c\x0e\x1f\ufffe\uffff", ...halves])
    await refused(queue.send(`a${character}b`), "InvalidMessageContents", character.charCodeAt(0));
  assert.deepEqual(await queue.counts(), [0, 0, 0]);
});

test("a message's size is its UTF-8 body plus each attribute's name, type and value", async (sqs) => {
  const queue = await sqs.queue({ MaximumMessageSize: "1024" });
  const MessageAttributes = { né: text("é", "String.x"), b: binary([1, 2, 3]) };
  const attributeBytes = 3 + 8 + 2 + (1 + 6 + 3);
  await queue.send("é".repeat(512));
  await refused(queue.send(`${"é".repeat(512)}x`), INVALID);
  await queue.send("x".repeat(1024 - attributeBytes), { MessageAttributes });
  await refused(queue.send("x".repeat(1025 - attributeBytes), { MessageAttributes }), INVALID);
  await queue.send("x".repeat(1024), { MessageSystemAttributes: { AWSTraceHeader: text(TRACE) } });
});

test("a message may be 1 MiB, in its body or in its attributes", async (sqs) => {
  const queue = await sqs.queue();
  const body = "é".repeat(MIB / 2);
  await queue.send(body);
  await refused(queue.send("x".repeat(MIB + 1)), INVALID);
  assert.ok((await queue.receiveOne()).Body === body);
  const attributes = { a: text("x".repeat(MIB / 2 - 8)), b: binary(new Uint8Array(MIB / 2 - 7)) };
  const { MD5OfMessageAttributes } = await withAttributes(queue, attributes);
  assert.equal((await queue.receiveOne()).MD5OfMessageAttributes, MD5OfMessageAttributes);
});

test("attribute digests are AWS's, and there is none without attributes", async (sqs) => {
  const queue = await sqs.queue();
  const digest = async (attributes) => (await withAttributes(queue, attributes)).MD5OfMessageAttributes;
  assert.equal(await digest({ MyAttribute: text("foobar") }), "adb59cd4678ea5a855436b949cd07ab6");
  assert.equal(
    await digest({ b: binary([0, 1, 2]), a: text("42", "Number.int") }),
    "a1c7f39666b25d00f21d81b373ea02e5",
  );
  const plain = await sqs.queue();
  assert.deepEqual(Object.keys(await withAttributes(plain, {})).sort(), ["MD5OfMessageBody", "MessageId"]);
  const message = await plain.receiveOne({ AttributeNames: undefined });
  assert.deepEqual(Object.keys(message).sort(), ["Body", "MD5OfBody", "MessageId", "ReceiptHandle"]);
});

test("attributes come back whole, with the suffixes of their types", async (sqs) => {
  const queue = await sqs.queue();
  const sets = [
    many(10),
    {
      int: text("042", "Number.java.lang.Integer"),
      float: text("-1.50e3", "Number"),
      json: text('{"a":"<&>\r\n\t😀"}', "String.application/json"),
      bytes: binary(
        Array.from({ length: 256 }, (_, n) => n),
        "Binary.gif",
      ),
      long: text("x", "String.".padEnd(256, "t")),
    },
    {
      "Ünï-côdé_1.x": text("a"),
      ["n".repeat(256)]: text("b"),
      10: text("c"),
      9: text("d"),
      awsome: text("e"),
    },
    // Names that mean something to the store, to RocketMQ or to JavaScript.
    Object.fromEntries(
      ["KEYS", "TAGS", "DELAY", "UNIQ_KEY", "__kn", "__proto__", "constructor", "traceparent"].map((name) => [
        name,
        text("1"),
      ]),
    ),
    { a: text("é".repeat(9000)), b: text("x".repeat(18_000)), c: text("short") },
  ];
  for (const attributes of sets) {
    await withAttributes(queue, attributes);
    const { Body, MessageAttributes } = await queue.receiveOne();
    assert.deepEqual([Body, MessageAttributes], ["m", attributes]);
  }
});

test("a bad attribute's name, type or value is refused, as is an eleventh", async (sqs) => {
  const queue = await sqs.queue();
  const names = ["n".repeat(257), ".a", "a.", "a..b", "aws.a", "AWS.a", "aMazon.a", "a b", "a:b", "a*", "a§"];
  for (const name of names) await refused(withAttributes(queue, { [name]: text("v") }), INVALID, name);
  const values = [
    text("v", "Text"),
    text("v", "string"),
    text("v", "Stringy"),
    text("v", "String.".padEnd(257, "t")),
    { StringValue: "v" },
    text(""),
    { DataType: "String" },
    binary([]),
    text("v", "Binary"),
    binary([1], "String"),
    text("ten", "Number"),
  ];
  for (const a of values) await refused(withAttributes(queue, { a }), INVALID, JSON.stringify(a));
  await assert.rejects(withAttributes(queue, { a: text("\0") }), { status: 400, code: /^Invalid/ });
  await refused(withAttributes(queue, many(11)), INVALID);
  assert.deepEqual(await queue.counts(), [0, 0, 0]);
});

test("MessageAttributeNames selects by name, by prefix or all, and the digest is of those returned", async (sqs) => {
  const queue = await sqs.queue({ VisibilityTimeout: "0" });
  const all = ["General", "Hello", "Help.Me"];
  await withAttributes(queue, { General: text("Kenobi"), Hello: text("There"), "Help.Me": binary([1]) });
  const cases = [
    [undefined, []],
    [[], []],
    [["All"], all],
    [["*"], all],
    [[".*"], all],
    [["Hello", "Absent"], ["Hello"]],
    [["hello", "Hel"], []],
    [["Hel.*"], ["Hello", "Help.Me"]],
    [
      ["Help.*", "General"],
      ["General", "Help.Me"],
    ],
  ];
  for (const [MessageAttributeNames, expected] of cases) {
    const { MessageAttributes = {} } = await queue.receiveOne({ MessageAttributeNames });
    assert.deepEqual(Object.keys(MessageAttributes).sort(), expected, String(MessageAttributeNames));
  }
});

test("system attributes come only when asked for, through either list", async (sqs, { clock, pass }) => {
  const queue = await sqs.queue({ VisibilityTimeout: "0" });
  const SentTimestamp = String(clock.now());
  const { MessageId } = await queue.send("m");
  await pass(1234);
  const times = { SentTimestamp, ApproximateFirstReceiveTimestamp: String(clock.now()) };
  const asked = async (AttributeNames, MessageSystemAttributeNames) => {
    const message = await queue.receiveOne({ AttributeNames, MessageSystemAttributeNames });
    assert.equal(message.MessageId, MessageId);
    await pass(SECOND);
    return message.Attributes;
  };
  const { SenderId, ...first } = await asked(["All"]);
  assert.match(SenderId, /^\S+$/);
  assert.deepEqual(first, { ...times, ApproximateReceiveCount: "1" });
  assert.deepEqual(await asked(undefined, ["All"]), { ...times, SenderId, ApproximateReceiveCount: "2" });
  assert.equal(await asked(), undefined);
  assert.deepEqual(await asked(["SentTimestamp", "SequenceNumber"]), { SentTimestamp });
  assert.deepEqual(await asked(["SenderId"], ["ApproximateReceiveCount"]), {
    SenderId,
    ApproximateReceiveCount: "5",
  });
});

test("a sender sets AWSTraceHeader, itself or by X-Amzn-Trace-Id, and no other system attribute", async (sqs) => {
  const queue = await sqs.queue();
  const headers = { "x-amzn-trace-id": "Root=1-00000000-000000000000000000000001" };
  const MessageSystemAttributes = { AWSTraceHeader: text(TRACE) };
  await queue.send("own", { MessageSystemAttributes, MessageAttributes: { a: text("b") } });
  await queue.send("header", {}, { headers });
  await queue.send("both", { MessageSystemAttributes }, { headers });
  assert.deepEqual(
    (await queue.receive()).map((each) => [each.Attributes.AWSTraceHeader, each.MessageAttributes]),
    [
      [TRACE, { a: text("b") }],
      [headers["x-amzn-trace-id"], undefined],
      [TRACE, undefined],
    ],
  );
  await refused(queue.send("m", { MessageSystemAttributes: { SenderId: text("me") } }), INVALID);
});

test("a message waits for its own delay, or else the queue's", async (sqs, { clock, pass }) => {
  const queue = await sqs.queue({ DelaySeconds: "10", VisibilityTimeout: "3600" });
  const sentAt = String(clock.now());
  for (const DelaySeconds of [900, undefined, 0]) await queue.send(`after ${DelaySeconds}`, { DelaySeconds });
  for (const DelaySeconds of [-1, 901]) await refused(queue.send("m", { DelaySeconds }), INVALID);
  await pass(10 * SECOND - 1);
  assert.deepEqual(await queue.take(), ["after 0"]);
  await pass(1);
  assert.deepEqual(await queue.take(), ["after undefined"]);
  await pass(890 * SECOND);
  const { Body, Attributes } = await queue.receiveOne();
  assert.deepEqual([Body, Attributes.SentTimestamp], ["after 900", sentAt]);
});

test("each entry of a batch has the inputs of a single send", async (sqs) => {
  const queue = await sqs.queue();
  const entries = numbered(10).map((MessageBody, n) => ({
    Id: n === 0 ? "A_z-9".padEnd(80, "i") : MessageBody,
    MessageBody,
    MessageAttributes: { n: text(String(n), "Number"), b: binary([n]) },
    MessageSystemAttributes: { AWSTraceHeader: text(TRACE) },
    DelaySeconds: n === 9 ? 5 : undefined,
  }));
  assert.deepEqual(outcome(await queue.batch("SendMessageBatch", entries)), {
    done: entries.map(({ Id }) => Id),
    failed: [],
  });
  assert.deepEqual(
    (await queue.receive()).map((each) => [
      each.Body,
      each.MessageAttributes,
      each.Attributes.AWSTraceHeader,
    ]),
    entries.slice(0, 9).map((each) => [each.MessageBody, each.MessageAttributes, TRACE]),
  );
});

test("a fault in a batch's shape fails the whole call", async (sqs) => {
  const queue = await sqs.queue();
  await queue.send("held");
  const { ReceiptHandle } = await queue.receiveOne();
  const faults = [
    ["EmptyBatchRequest", []],
    ["TooManyEntriesInBatchRequest", numbered(11)],
    ["BatchEntryIdsNotDistinct", ["a", "b", "a"]],
    ...["", "a.b", "a b", "é", "i".repeat(81)].map((id) => ["InvalidBatchEntryId", ["good", id]]),
  ];
  const actions = { SendMessageBatch: { MessageBody: "m" }, ...HANDLE_BATCHES };
  for (const [action, rest] of Object.entries(actions)) {
    const entry = action in HANDLE_BATCHES ? { ReceiptHandle, ...rest } : rest;
    for (const [name, ids] of faults) {
      const entries = ids.map((Id) => ({ Id, ...entry }));
      await refused(queue.batch(action, entries), name, `${action} of ${ids}`);
    }
  }
  assert.deepEqual(await queue.counts(), [0, 1, 0]);
});

test("a batch may be 1 MiB in all, attributes included", async (sqs) => {
  const queue = await sqs.queue();
  const halves = (extra) => [
    { MessageBody: "x".repeat(MIB / 2) },
    { MessageBody: "x".repeat(MIB / 2 - 8 + extra), MessageAttributes: { k: text("v") } },
  ];
  await refused(queue.batch("SendMessageBatch", halves(1)), "BatchRequestTooLong");
  await queue.batch("SendMessageBatch", halves(0));
  assert.deepEqual(await queue.counts(), [2, 0, 0]);
});

test("a bad entry goes in Failed, and the others are sent", async (sqs) => {
  const queue = await sqs.queue({ MaximumMessageSize: "1024" });
  const result = await queue.batch("SendMessageBatch", [
    { MessageBody: "x".repeat(1024) },
    { MessageBody: "\0" },
    { MessageBody: "x".repeat(1025) },
    { MessageBody: "m", DelaySeconds: 901 },
    { MessageBody: "m", MessageAttributes: { "aws.a": text("v") } },
    { MessageBody: "last" },
  ]);
  assert.deepEqual(outcome(result), {
    done: ["0", "5"],
    failed: [
      ["1", "InvalidMessageContents", true],
      ...[..."234"].map((id) => [id, "InvalidParameterValue", true]),
    ],
  });
  assert.deepEqual(await queue.take(), ["x".repeat(1024), "last"]);
});

test("a bad handle or timeout goes in Failed, and the others are deleted or changed", async (sqs) => {
  const queue = await sqs.queue();
  await queue.fill(["a", "b", "c", "d"]);
  const [a, b, c, d] = (await queue.receive()).map(({ ReceiptHandle }) => ({ ReceiptHandle }));
  const garbage = { ReceiptHandle: "garbage" };
  assert.deepEqual(outcome(await queue.batch("DeleteMessageBatch", [a, garbage, b, b])), {
    done: ["0", "2", "3"],
    failed: [["1", "ReceiptHandleIsInvalid", true]],
  });
  const changes = [a, garbage, c, d].map((each) => ({ ...each, VisibilityTimeout: each === d ? 43_201 : 0 }));
  const { done, failed } = outcome(await queue.batch("ChangeMessageVisibilityBatch", changes));
  assert.deepEqual(done, ["2"]);
  // Alone, a change to a deleted message is InvalidParameterValue. AWS's .NET library expects this of an entry.
  assert.deepEqual(failed.sort(), [
    ["0", "ReceiptHandleIsInvalid", true],
    ["1", "ReceiptHandleIsInvalid", true],
    ["3", "InvalidParameterValue", true],
  ]);
  assert.deepEqual(await queue.take(), ["c"]);
});
