/**
 * What `open` and `connect` must both do. Each file beside this one covers an area, and each of its
 * cases runs against both.
 */
import assert from "node:assert/strict";
import { test } from "node:test";
import { BrokerError, connect } from "../../src/client/index.ts";
import { PATIENT, startBroker, startServer } from "../support/server.ts";

export function contract(name, check, brokerOptions = {}) {
  test(`open: ${name}`, PATIENT, async () => {
    await using broker = await startBroker(brokerOptions);
    await check(broker.mq);
  });
  test(`connect: ${name}`, PATIENT, async () => {
    await using server = await startServer({ broker: brokerOptions });
    await using mq = await connect(server.url);
    await check(mq);
  });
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
