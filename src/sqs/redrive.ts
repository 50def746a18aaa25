/** Reads the two policies that tie a queue to its dead-letter queue. Pure. */
import type { SqsError } from "./errors.ts";
import { isFifoName, nameInArn } from "./names.ts";
import { invalidValue } from "./refusals.ts";
import { objectIn, shown } from "./text.ts";

const MOST_RECEIVES = 1000;
const MOST_SOURCES = 10;

export interface Redrive {
  /** The dead-letter queue's name. */
  readonly target: string;
  readonly maxReceiveCount: number;
  /** As it was set, except that a count in quotes becomes a number, as at AWS. */
  readonly text: string;
}

export function redriveOf(text: string): Redrive {
  const refusal = (reason: string): SqsError => invalidValue("RedrivePolicy", text, reason);
  const policy = objectIn(text);
  if (!policy) throw refusal("Redrive policy is not a valid JSON map.");
  const { deadLetterTargetArn, maxReceiveCount: count, ...others } = policy;
  if (deadLetterTargetArn === undefined || count === undefined) {
    const absent = count === undefined ? "maxReceiveCount" : "deadLetterTargetArn";
    throw refusal(`Redrive policy does not contain mandatory attribute: ${absent}.`);
  }
  if (Object.keys(others).length > 0)
    throw refusal("Only following attributes are supported: [deadLetterTargetArn, maxReceiveCount].");
  const maxReceiveCount = typeof count === "number" || typeof count === "string" ? Number(count) : Number.NaN;
  if (!Number.isInteger(maxReceiveCount) || maxReceiveCount < 1 || maxReceiveCount > MOST_RECEIVES) {
    const given = shown(typeof count === "object" ? "an object" : String(count));
    throw refusal(
      `Invalid value for maxReceiveCount: ${given}, valid values are from 1 to ${MOST_RECEIVES} both inclusive.`,
    );
  }
  const target = typeof deadLetterTargetArn === "string" ? nameInArn(deadLetterTargetArn) : undefined;
  if (target === undefined) throw refusal("Invalid value for deadLetterTargetArn.");
  const exact = count === maxReceiveCount ? text : JSON.stringify({ deadLetterTargetArn, maxReceiveCount });
  return { target, maxReceiveCount, text: exact };
}

/** Gives the test that a `RedriveAllowPolicy` makes of a source's name. */
export function allowedSourcesOf(text: string): (source: string) => boolean {
  const refusal = (reason: string): SqsError => invalidValue("RedriveAllowPolicy", text, reason);
  const policy = objectIn(text);
  if (!policy) throw refusal("Redrive allow policy is not a valid JSON map.");
  const { redrivePermission: permission, sourceQueueArns: arns } = policy;
  if (permission === "allowAll" || permission === "denyAll") {
    if (arns === undefined || (Array.isArray(arns) && arns.length === 0))
      return () => permission === "allowAll";
    throw refusal("sourceQueueArns can be given only when redrivePermission is byQueue.");
  }
  if (permission !== "byQueue") throw refusal("redrivePermission must be allowAll, denyAll or byQueue.");
  if (!Array.isArray(arns) || arns.length === 0 || arns.length > MOST_SOURCES)
    throw refusal(`byQueue needs from 1 to ${MOST_SOURCES} sourceQueueArns.`);
  const names = arns.map((arn: unknown) => (typeof arn === "string" ? nameInArn(arn) : undefined));
  if (names.includes(undefined)) throw refusal("Invalid value for sourceQueueArns.");
  return (source) => names.includes(source);
}

/** `targetAttributes` is undefined if there is no such queue. */
export function checkTarget(
  source: string,
  { target, text }: Redrive,
  targetAttributes: { readonly RedriveAllowPolicy?: string } | undefined,
): void {
  const refusal = (reason: string): SqsError => invalidValue("RedrivePolicy", text, reason);
  if (!targetAttributes) throw refusal("Dead letter target does not exist.");
  if (target === source) throw refusal("A queue cannot be its own dead-letter queue.");
  if (isFifoName(target) !== isFifoName(source))
    throw refusal("Dead-letter queue must be same type of queue as the source.");
  const { RedriveAllowPolicy: allowed } = targetAttributes;
  if (allowed !== undefined && !allowedSourcesOf(allowed)(source))
    throw refusal(
      `The RedriveAllowPolicy of ${target} does not let ${source} use it as a dead-letter queue.`,
    );
}
