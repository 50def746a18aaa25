import assert from "node:assert/strict";
import { test } from "node:test";
import { failureText } from "../../src/api/failure-text.ts";
import { RetryAfter, Unrecoverable } from "../../src/client/index.ts";

const withoutPlaces = (thrown) => failureText(thrown).replace(/\n {2}at .*/g, "");

test("a failure's text has the message, kind, fields and causes of what was thrown", () => {
  class PaymentError extends Error {}
  const circle = new Error("Round");
  circle.cause = circle;
  const cases = [
    [{ message: "Declined", code: "E51" }, 'Declined\n  code: "E51"'],
    [{ status: 500, body: { errors: [1n, "b"] } }, 'status: 500, body: { errors: [1, "b"] }'],
    [{ headers: { Authorization: "Bearer x" } }, "headers: { Authorization: (hidden) }"],
    [
      Object.assign(new Error("Refused"), { path: "https://me:pw@hooks.example:8443/T0KEN?key=k" }),
      'Refused\n  Error path: "https://hooks.example:8443/…"',
    ],
    [
      new Error("Failed", { cause: new Error("No answer from (redis://:pw@cache) or (http://a/b?key=k)") }),
      "Failed\n  Error\nCaused by: No answer from (redis://cache) or (http://a/…)\n  Error",
    ],
    [new Error("No https://example.com/a"), "No https://example.com/a"],
    [{}, "The handler threw an empty object"],
    [["a", 1], '["a", 1]'],
    [new Response("", { status: 503, statusText: "Busy" }), 'Response status: 503, statusText: "Busy"'],
    [Object.assign(new PaymentError("No"), { code: 7, socket: {} }), "No\n  PaymentError code: 7"],
    [new Unrecoverable("No card", { cause: "gone" }), "No card\n  Unrecoverable\nCaused by: gone"],
    [
      new AggregateError([new RangeError("Far"), 2]),
      "AggregateError\nError 1 of 2: Far\n  RangeError\nError 2 of 2: 2",
    ],
    [circle, "Round"],
    [new Proxy({}, { get: () => assert.fail("Hidden") }), "The handler threw a value that has no text"],
  ];
  for (const [thrown, text] of cases) assert.equal(withoutPlaces(thrown), text);
});

test("an error with only a message gives just that, and a bug says where it was thrown", () => {
  for (const error of [new Error("Why"), new Unrecoverable("Why"), new RetryAfter("1s", "Why")])
    assert.equal(failureText(error), "Why");
  assert.match(failureText(new TypeError("Bug")), /^Bug\n {2}TypeError\n {2}at .*failure-text\.test\.ts:\d+/);
});

test("a long message leaves room for its cause", () => {
  const text = failureText(new Error("x".repeat(5000), { cause: { code: "ENOSPC" } }));
  assert.equal(text.length, 1000);
  assert.match(text, /^x{500,}…\n.*\nCaused by: code: "ENOSPC"$/s);
});
