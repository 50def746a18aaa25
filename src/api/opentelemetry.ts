/**
 * The program's OpenTelemetry SDK, if it has one. Every copy of `@opentelemetry/api` 1.x shares what an SDK registers
 * through one global, and this reads it there. Importing a copy of our own would cost every program its load time, and
 * that copy would ignore an SDK that was registered through an older one.
 */
import type * as otel from "@opentelemetry/api";
import { VERSION } from "../runtime/version.ts";
import type { TraceContext } from "./trace-context.ts";

interface Registered {
  readonly trace?: otel.TracerProvider;
  readonly context?: otel.ContextManager;
  readonly propagation?: otel.TextMapPropagator<Record<string, string>>;
}

const REGISTERED = Symbol.for("opentelemetry.js.api.1");
const SPAN_KEY = Symbol.for("OpenTelemetry Context Key SPAN");
const shared = globalThis as { [REGISTERED]?: Registered };

const PRODUCER: otel.SpanKind.PRODUCER = 3;
const CONSUMER: otel.SpanKind.CONSUMER = 4;
const ERROR: otel.SpanStatusCode.ERROR = 2;

const GETTER: otel.TextMapGetter<TraceContext> = {
  keys: (properties) => Object.keys(properties),
  get: (properties, name) => (typeof properties[name] === "string" ? properties[name] : undefined),
};
const SETTER: otel.TextMapSetter<Record<string, string>> = {
  set(properties, name, value) {
    // The store refuses an empty value, and some control characters.
    if (/^[ -~]+$/.test(value)) properties[name] = value;
  },
};

export type Attributes = Readonly<Record<string, string | number>>;

/** Asked at each call, since an SDK may start after the broker has. */
export function isTracing(): boolean {
  return shared[REGISTERED]?.trace !== undefined;
}

export function carriesTrace(properties: TraceContext): boolean {
  return spanIn(contextIn(properties)) !== undefined;
}

/** A span that has started. Make one only while `isTracing`. */
export class Span {
  readonly #span: otel.Span;
  /** Its parent's, with this span in place of the parent. */
  readonly #context: otel.Context;

  private constructor(name: string, options: otel.SpanOptions, parent: otel.Context) {
    const provider = shared[REGISTERED]?.trace as otel.TracerProvider;
    this.#span = provider.getTracer("keelmq", VERSION).startSpan(name, options, parent);
    this.#context = parent.setValue(SPAN_KEY, this.#span);
  }

  /** A child of the caller's span. */
  static producer(name: string, attributes: Attributes): Span {
    return new Span(name, { kind: PRODUCER, attributes }, shared[REGISTERED]?.context?.active() ?? ROOT);
  }

  /** A child of the span that a message carries, and never of the one in which its worker happened to be started. */
  static consumer(name: string, attributes: Attributes, properties: TraceContext): Span {
    const parent = contextIn(properties);
    const sender = spanIn(parent);
    const links = sender ? [{ context: sender.spanContext() }] : [];
    return new Span(name, { kind: CONSUMER, attributes, links }, parent);
  }

  /** What the program's propagator makes of it. Undefined if that is nothing. */
  get traceContext(): TraceContext | undefined {
    const properties: Record<string, string> = {};
    shared[REGISTERED]?.propagation?.inject(this.#context, properties, SETTER);
    return Object.keys(properties).length > 0 ? properties : undefined;
  }

  /** Calls `work` with this as the active span. */
  around<T>(work: () => T): T {
    const manager = shared[REGISTERED]?.context;
    return manager ? manager.with(this.#context, work) : work();
  }

  describe(attributes: Attributes): void {
    this.#span.setAttributes(attributes);
  }

  fail(type: string, reason: string): void {
    this.#span.setAttribute("error.type", type);
    this.#span.setStatus({ code: ERROR, message: reason });
  }

  end(): void {
    this.#span.end();
  }
}

const ROOT = contextOf(new Map());

function contextOf(values: ReadonlyMap<symbol, unknown>): otel.Context {
  return {
    getValue: (key) => values.get(key),
    setValue: (key, value) => contextOf(new Map(values).set(key, value)),
    deleteValue: (key) => contextOf(new Map(values).set(key, undefined)),
  };
}

function contextIn(properties: TraceContext): otel.Context {
  return shared[REGISTERED]?.propagation?.extract(ROOT, properties, GETTER) ?? ROOT;
}

function spanIn(context: otel.Context): otel.Span | undefined {
  return context.getValue(SPAN_KEY) as otel.Span | undefined;
}
