import type { Audit, Caller } from "../../access/audit.ts";
import type { AccessKey } from "../../access/key-file.ts";
import { quote } from "../../runtime/errors.ts";
import { addressOf } from "../../transport/listen.ts";
import type { Wait, WaitingRequests } from "../../transport/waiting-requests.ts";
import type { Call, QueueRight } from "../call.ts";
import { SqsError } from "../errors.ts";
import type { Envelope } from "./envelope.ts";
import { type Gate, unknownKey } from "./gate.ts";
import type { ActionName } from "./shapes.ts";

/** These are frequent, and never audited. */
const ON_MESSAGES = /^(SendMessage|ReceiveMessage|DeleteMessage|ChangeMessageVisibility)/;

export interface CallServices {
  readonly gate: Gate;
  readonly audit: Audit;
  readonly waiting: WaitingRequests;
}

export interface CallFacts {
  readonly request: Request;
  /** What the runtime passed after the request. */
  readonly server: object;
  readonly envelope: Envelope;
  readonly action: ActionName;
  readonly origin: string;
  readonly region: string;
  readonly key: AccessKey | undefined;
}

/** The server's side of a `Call`. It works out only what the action asks for. Dispose of it when that has ended. */
export class ServedCall implements Call, Disposable {
  readonly #services: CallServices;
  readonly #facts: CallFacts;
  readonly #address: string | undefined;
  /** What the action was last allowed, which a waiting one must keep through a reload. */
  #allowed: readonly [QueueRight, string] | undefined;
  #wait: Wait | undefined;

  constructor(services: CallServices, facts: CallFacts) {
    this.#services = services;
    this.#facts = facts;
    // Asked now, since the runtime forgets it when the caller hangs up.
    this.#address = ON_MESSAGES.test(facts.action) ? undefined : addressOf(facts.request, facts.server);
  }

  get origin(): string {
    return this.#facts.origin;
  }

  get region(): string {
    return this.#facts.region;
  }

  get pathQueue(): string | undefined {
    return this.#facts.envelope.pathQueue;
  }

  get senderId(): string | undefined {
    return this.#facts.key?.id;
  }

  get traceHeader(): string | undefined {
    return this.#facts.envelope.headers.get("x-amzn-trace-id") || undefined;
  }

  get signal(): AbortSignal {
    const { request, server } = this.#facts;
    this.#wait ??= this.#services.waiting.begin(request, server, () => this.#laterRefusal());
    return this.#wait.signal;
  }

  /** Whether `error` only says that the wait was ended, because the caller hung up or the server is stopping. */
  wasInterruptedBy(error: unknown): boolean {
    const signal = this.#wait?.signal;
    return signal?.aborted === true && error === signal.reason && !(error instanceof SqsError);
  }

  authorize(right: QueueRight, topic: string): void {
    if (!this.may(right, topic)) throw accessDenied(right, topic);
    this.#allowed = [right, topic];
  }

  may(right: QueueRight, topic: string): boolean {
    const { key } = this.#facts;
    return !key || allows(key, right, topic);
  }

  audit(input: object): void {
    const caller: Caller = { credential: this.#facts.key?.label, address: this.#address };
    this.#services.audit.acted(caller, this.#facts.action, input);
  }

  [Symbol.dispose](): void {
    this.#wait?.[Symbol.dispose]();
  }

  #laterRefusal(): SqsError | undefined {
    const { key } = this.#facts;
    if (!key) return undefined;
    const current = this.#services.gate.successorOf(key);
    if (!current) return unknownKey();
    return !this.#allowed || allows(current, ...this.#allowed) ? undefined : accessDenied(...this.#allowed);
  }
}

function allows({ grant }: AccessKey, right: QueueRight, topic: string): boolean {
  return grant.rights.has(right) && grant.covers(topic);
}

function accessDenied(right: QueueRight, topic: string): SqsError {
  return new SqsError(
    "AccessDenied",
    `This access key lacks the right ${right} on the topic ${quote(topic)}; use one that has it`,
  );
}
