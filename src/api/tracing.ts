/** The spans of sends and handlers, as OpenTelemetry's conventions for messaging name them. */
import { BrokerError } from "../runtime/errors.ts";
import { isPlainObject } from "./arguments.ts";
import { markBuiltIn } from "./built-in.ts";
import { failureText } from "./failure-text.ts";
import { type Attributes, carriesTrace, isTracing, Span } from "./opentelemetry.ts";
import { batchWithTrace, type TraceContext, withTrace } from "./trace-context.ts";
import type {
  BatchMessage,
  BatchOptions,
  ConsumeHandler,
  Delivery,
  Keelmq,
  SendOptions,
  Sent,
} from "./types.ts";
import { isPostpone } from "./verdicts.ts";

type SendMany<Result> = (
  topic: string,
  messages: readonly BatchMessage[],
  options?: BatchOptions,
) => Promise<Result[]>;

/** For the object that a program is given. A cluster's inner brokers and clients stay as they are, so a send has one span. */
export function traceSends<Mq extends Keelmq>(mq: Mq): Mq {
  const send = mq.send.bind(mq);
  const tracedSend: Keelmq["send"] = (topic, body, options) =>
    inSendSpan(topic, {}, (trace) => send(topic, body, trace ? withTrace(options, trace) : options));
  // This holds no closure, which would cost an allocation for each message even with no SDK.
  mq.send = (topic, body, options) =>
    isTracing() && !hasOwnTrace(options) ? tracedSend(topic, body, options) : send(topic, body, options);
  mq.sendBatch = tracedMany(mq.sendBatch.bind(mq));
  mq.sendEach = tracedMany(mq.sendEach.bind(mq));
  markBuiltIn(mq.sendBatch, mq.sendEach);
  return mq;
}

export function tracedHandler(handler: ConsumeHandler, group: string): ConsumeHandler {
  // The worker refuses it.
  if (typeof handler !== "function") return handler;
  const traced: ConsumeHandler = (message, job) => inProcessSpan(message, group, () => handler(message, job));
  return (message, job) => (isTracing() ? traced(message, job) : handler(message, job));
}

function tracedMany<Result extends Sent | BrokerError>(sendMany: SendMany<Result>): SendMany<Result> {
  return (topic, messages, options) => {
    if (!isTracing() || !Array.isArray(messages) || messages.every(hasOwnTrace))
      return sendMany(topic, messages, options);
    return inSendSpan(topic, { "messaging.batch.message_count": messages.length }, (trace) =>
      sendMany(topic, trace ? batchWithTrace(messages, trace) : messages, options),
    );
  };
}

/** Such a message is only being passed on, as by a program that serves HTTP. Its sender has made its span. */
function hasOwnTrace(options: SendOptions | undefined): boolean {
  const properties = options?.properties;
  return isPlainObject(properties) && carriesTrace(properties);
}

async function inSendSpan<Result extends Sent | (Sent | BrokerError)[]>(
  topic: string,
  attributes: Attributes,
  send: (trace: TraceContext | undefined) => Promise<Result>,
): Promise<Result> {
  const span = Span.producer(`send ${String(topic)}`, {
    ...attributesOf("send", String(topic)),
    ...attributes,
  });
  try {
    const result = await send(span.traceContext);
    if (!Array.isArray(result)) span.describe(identityOf(result));
    else {
      const refusal = result.find((each) => each instanceof BrokerError);
      if (refusal) fail(span, refusal);
    }
    return result;
  } catch (error) {
    fail(span, error);
    throw error;
  } finally {
    span.end();
  }
}

async function inProcessSpan(message: Delivery, group: string, handle: () => unknown): Promise<unknown> {
  const attributes = {
    ...attributesOf("process", message.topic),
    ...identityOf(message),
    "messaging.consumer.group.name": group,
    "messaging.keelmq.message.attempt": message.attempt,
  };
  const span = Span.consumer(`process ${message.topic}`, attributes, message.properties);
  try {
    return await span.around(handle);
  } catch (thrown) {
    if (!isPostpone(thrown)) fail(span, thrown);
    throw thrown;
  } finally {
    span.end();
  }
}

function attributesOf(operation: "send" | "process", topic: string): Attributes {
  return {
    "messaging.system": "keelmq",
    "messaging.operation.name": operation,
    "messaging.operation.type": operation,
    "messaging.destination.name": topic,
  };
}

function identityOf({ id, queue }: Pick<Sent, "id" | "queue">): Attributes {
  return { "messaging.message.id": id, "messaging.destination.partition.id": String(queue) };
}

function fail(span: Span, thrown: unknown): void {
  const type = thrown instanceof BrokerError ? thrown.code : thrown instanceof Error ? thrown.name : "_OTHER";
  span.fail(type, failureText(thrown));
}
