import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { test } from "node:test";
import fc from "fast-check";
import { Grant } from "../../src/access/grant.ts";
import { SqsError } from "../../src/sqs/errors.ts";
import { SHAPES } from "../../src/sqs/wire/shapes.ts";
import { PATIENT } from "../support/server.ts";
import {
  bareEndpoint,
  form,
  get,
  json,
  parseXml,
  secretOf,
  sign,
  startSqs,
  textsIn,
  withHeaders,
} from "./wire-support.ts";

const RUNS = { seed: 17, numRuns: 500 };
const NOW = Date.parse("2026-01-01T12:00:00Z");

const TRICKY = [
  ..."<>&\"'\r\n\t %+=.;\\",
  "]]>",
  "&amp;",
  "</Body>",
  "<!--",
  "\r\n",
  "$&",
  "\ufeff",
  "\u2028",
  "__proto__",
];
const textOf = (unit) => fc.string({ unit: fc.oneof(unit, fc.constantFrom(...TRICKY)), maxLength: 6 });
const character = fc.string({ unit: "binary", minLength: 1, maxLength: 1 });
/** What SQS allows in a message. */
const allowedText = textOf(character.filter((each) => each >= " " && each !== "\ufffe" && each !== "\uffff"));
const anyText = textOf(fc.oneof(character, fc.constantFrom("\0", "\x1b", "\ud800", "\udfff", "\uffff")));

/** No list, map or structure within is empty, since the wire cannot tell that from an absent one. */
function valuesOf(shape, text, isWhole = true) {
  if (typeof shape === "string") return { string: text, integer: fc.integer(), boolean: fc.boolean() }[shape];
  if (shape.kind === "list")
    return fc.array(valuesOf(shape.item, text, false), { minLength: 1, maxLength: 3 });
  if (shape.kind === "map")
    return fc.dictionary(text, valuesOf(shape.value, text, false), { minKeys: 1, maxKeys: 3 });
  const members = Object.entries(shape.members).map(([name, member]) => [
    name,
    valuesOf(member, text, false),
  ]);
  return fc.record(Object.fromEntries(members), { requiredKeys: isWhole ? [] : [members[0][0]] });
}

const callsOf = (side, text) =>
  fc.oneof(
    ...Object.entries(SHAPES).map(([action, shapes]) =>
      fc.tuple(fc.constant(action), valuesOf(shapes[side], text)),
    ),
  );
const plain = (value) => JSON.parse(JSON.stringify(value));

function parametersOf(shape, value, name) {
  if (typeof shape === "string") return [[name, String(value)]];
  if (shape.kind === "list")
    return value.flatMap((item, at) => parametersOf(shape.item, item, `${name}.${at + 1}`));
  return Object.entries(value).flatMap(([key, member], at) => {
    if (shape.kind === "map")
      return [
        [`${name}.${at + 1}.${shape.keyName}`, key],
        ...parametersOf(shape.value, member, `${name}.${at + 1}.Value`),
      ];
    const inner = shape.members[key];
    return parametersOf(inner, member, [name, inner.queryName ?? key].filter(Boolean).join("."));
  });
}

function requestsOf([action, input]) {
  const parameters = [["Action", action], ...parametersOf(SHAPES[action].input, input, "")];
  return [json(action, input), form(parameters), get(parameters.toReversed())];
}

/** `elements` are all those that have the member's name. */
function valueIn(shape, elements) {
  const named = ({ children }, wanted) => children.filter(({ name }) => name === wanted);
  const [first] = elements;
  if (typeof shape === "string") return shape === "string" ? first.text : JSON.parse(first.text);
  if (shape.kind === "list") return elements.map((element) => valueIn(shape.item, [element]));
  const entries =
    shape.kind === "map"
      ? elements.map((entry) => [
          named(entry, shape.keyName)[0].text,
          valueIn(shape.value, named(entry, "Value")),
        ])
      : Object.entries(shape.members).flatMap(([name, member]) => {
          const found = named(first, member.queryName ?? name);
          return found.length > 0 ? [[name, valueIn(member, found)]] : [];
        });
  return Object.fromEntries(entries);
}

const JUNK = [...'{}[]",:\\&=.%+;/ 0', "null", "1e999", "%00", "%C3", ".1", ".Name", "\\ud800", "\xff", "-"];
const edits = fc.array(fc.tuple(fc.nat(), fc.nat(4), fc.constantFrom("", ...JUNK)), {
  minLength: 1,
  maxLength: 3,
});
const edited = (text, changes) =>
  changes.reduce((rest, [place, cut, added]) => {
    const at = place % (rest.length + 1);
    return rest.slice(0, at) + added + rest.slice(at + cut);
  }, text);
const withEditedBody = (request, changes) => ({
  ...request,
  body: Buffer.from(edited(Buffer.from(request.body).toString("latin1"), changes), "latin1"),
});

function fits(shape, value) {
  if (typeof shape === "string")
    return shape === "integer" ? Number.isInteger(value) : typeof value === shape;
  if (shape.kind === "list") return Array.isArray(value) && value.every((item) => fits(shape.item, item));
  if (shape.kind === "map")
    return (
      Object.getPrototypeOf(value) === null && Object.values(value).every((each) => fits(shape.value, each))
    );
  return Object.entries(value).every(
    ([name, each]) => Object.hasOwn(shape.members, name) && fits(shape.members[name], each),
  );
}

const checkWellFormed = ({ headers, text }) =>
  headers["content-type"] === "text/xml" ? parseXml(text) : JSON.parse(text);

test("any input comes through both decoders as it was sent", PATIENT, async () => {
  const property = fc.asyncProperty(callsOf("input", textOf(character)), async (call) => {
    const seen = [];
    const { send } = bareEndpoint((action, input) => seen.push([action, input]) && {});
    for (const request of requestsOf(call)) await send(request);
    assert.deepEqual(plain(seen), plain([call, call, call]));
  });
  await fc.assert(property, RUNS);
});

test(
  "a damaged request is refused as the sender's fault, or gives input of the right shape",
  PATIENT,
  async () => {
    const { send } = bareEndpoint((action, input) => {
      assert.ok(fits(SHAPES[action].input, input));
      return {};
    });
    const outcomes = new Set();
    const property = fc.asyncProperty(
      callsOf("input", allowedText),
      edits,
      fc.jsonValue(),
      async (call, changes, other) => {
        const [asJson, asForm] = requestsOf(call);
        const mistyped = json(call[0], Object.fromEntries(Object.keys(call[1]).map((name) => [name, other])));
        for (const request of [withEditedBody(asJson, changes), withEditedBody(asForm, changes), mistyped]) {
          const answer = await send(request);
          assert.ok(answer.status < 500, answer.text);
          checkWellFormed(answer);
          outcomes.add(answer.outcome);
        }
      },
    );
    await fc.assert(property, { ...RUNS, numRuns: 1500 });
    for (const reached of [
      "200",
      "400 MalformedInput",
      "400 MalformedQueryString",
      "400 InvalidParameterValue",
      "400 MissingParameter",
    ])
      assert.ok(outcomes.has(reached), reached);
  },
);

test("whatever is asked of a real broker, it is never the server's fault", PATIENT, async () => {
  await using sqs = await startSqs({ sqsCooldown: 0 });
  const queues = { q: {}, "q.fifo": { FifoQueue: "true" } };
  const likely = fc.constantFrom(
    "String",
    "Number",
    "Binary",
    "All",
    "Policy",
    "RedrivePolicy",
    "DelaySeconds",
    "{}",
    "null",
    "1",
    "a",
    "arn:aws:sqs:us-east-1:000000000000:q",
  );
  const calls = callsOf("input", fc.oneof(likely, likely, anyText));
  const property = fc.asyncProperty(
    calls,
    fc.constantFrom(...Object.keys(queues)),
    async ([action, given], QueueName) => {
      await sqs.send(json("CreateQueue", { QueueName, Attributes: queues[QueueName] }));
      const input = { ...given, ...("QueueUrl" in SHAPES[action].input.members && { QueueUrl: QueueName }) };
      if (action === "ReceiveMessage") input.WaitTimeSeconds = 0;
      for (const request of requestsOf([action, input]).slice(0, 2)) {
        const answer = await sqs.send(request);
        assert.ok(answer.status < 500, answer.text);
        checkWellFormed(answer);
      }
    },
  );
  await fc.assert(property, RUNS);
});

test("text in an answer stays text in XML", PATIENT, async () => {
  const property = fc.asyncProperty(callsOf("output", allowedText), async ([Action, output]) => {
    const { children } = parseXml((await bareEndpoint(() => output).send(form({ Action }))).text);
    assert.deepEqual(plain(valueIn(SHAPES[Action].output, children)), plain(output));
  });
  await fc.assert(property, RUNS);
});

test("characters that XML cannot carry never break an answer or an error", PATIENT, async () => {
  const property = fc.asyncProperty(anyText, async (text) => {
    const request = form({ Action: "ListQueueTags" });
    const tags = await bareEndpoint(() => ({ Tags: { [text]: text } })).send(request);
    const error = await bareEndpoint(() => Promise.reject(new SqsError("OverLimit", text))).send(request);
    const shown = [...textsIn(parseXml(tags.text), "Key"), ...textsIn(parseXml(error.text), "Message")];
    assert.deepEqual(
      shown.map((each) => [...each].length),
      [[...text].length, [...text].length],
    );
  });
  await fc.assert(property, RUNS);
});

test(
  "every right signature passes, and no edit of a signed request changes what is run",
  PATIENT,
  async () => {
    const keys = new Map([["app", { id: "app", secret: secretOf("app"), grant: new Grant(), label: "app" }]]);
    let seen = [];
    const { send } = bareEndpoint((action, input) => seen.push([action, input]) && {}, {
      keys,
      clock: { now: () => NOW },
    });
    const options = fc.record({
      region: fc.stringMatching(/^[a-z][a-z\d-]{0,12}$/),
      at: fc.integer({ min: NOW - 800_000, max: NOW + 800_000 }),
      expires: fc.constantFrom(undefined, 900),
    });
    let refusals = 0;
    const property = fc.asyncProperty(
      callsOf("input", textOf(character)),
      fc.nat(2),
      options,
      edits,
      async (call, kind, given, changes) => {
        const request = sign(withHeaders(requestsOf(call)[kind], { host: "mq.example" }), {
          id: "app",
          ...given,
        });
        seen = [];
        assert.equal((await send(request)).outcome, "200");
        const { host: _, ...headers } = request.headers;
        for (const changed of [
          { ...request, path: `/${edited(request.path.slice(1), changes)}` },
          ...(request.body === undefined ? [] : [withEditedBody(request, changes)]),
          ...Object.entries(headers).map(([name, value]) =>
            withHeaders(request, { [name]: edited(value, changes) }),
          ),
        ]) {
          const { status, text } = await send(changed);
          assert.ok([200, 400, 403].includes(status), text);
          if (status === 403) refusals++;
        }
        // Some edits mean nothing, such as a second space in a header.
        for (const each of seen) assert.deepEqual(plain(each), plain(call));
      },
    );
    await fc.assert(property, RUNS);
    assert.ok(refusals > RUNS.numRuns);
  },
);
