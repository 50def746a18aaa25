/**
 * What `open` and `connect` must both do. Each file beside this one covers an area, and each of its
 * cases runs against both.
 */
import assert from "node:assert/strict";
import { test } from "node:test";
import { BrokerError, connect } from "../../src/client/index.ts";
import { PATIENT, startBroker, startServer } from "../support/server.ts";

/** Each opens a new broker with these options, and leaves on `parts` what must be closed. */
let subjects = {
  open: async (options, parts) => parts.use(await startBroker(options)).mq,
  connect: async (options, parts) =>
    parts.use(connect(parts.use(await startServer({ broker: options })).url)),
};

/** For the files that are imported after this call. */
export function useSubjects(others) {
  subjects = others;
}

export function contract(name, check, brokerOptions = {}) {
  for (const [subject, start] of Object.entries(subjects)) {
    test(`${subject}: ${name}`, PATIENT, async () => {
      await using parts = new AsyncDisposableStack();
      await check(await start(brokerOptions, parts));
    });
  }
}

export async function refused(promise, code, pattern = /./) {
  const error = await promise.then(
    (value) => assert.fail(`Expected ${code}, but got ${JSON.stringify(value)}`),
    (error) => error,
  );
  assert.ok(error instanceof BrokerError, String(error));
  assert.equal(error.code, code, error.message);
  assert.match(error.message, pattern);
  assert.match(error.message, /.; ./, "it names a cause and a remedy");
  return error;
}

export const texts = (page) => page.messages.map((message) => message.text());

export const NO_POLICY = {
  retention: null,
  keepUnconsumed: null,
  maxSize: null,
  whenFull: null,
  compact: false,
};
