/** What the two wire protocols have in common. */
import { quote } from "../../runtime/errors.ts";
import { SqsError } from "../errors.ts";
import type { ActionName, InputOf } from "./shapes.ts";

/** The largest batch has under 500. Far more, each of a few bytes, would take many times the request's size in memory. */
export const MOST_PARAMETERS = 10_000;

export interface Decoded {
  readonly action: ActionName;
  readonly input: InputOf<ActionName>;
}

export interface Encoder {
  readonly contentType: string;
  result(action: ActionName, output: object, requestId: string): string;
  error(error: SqsError, requestId: string): string;
}

export function tooManyParameters(): SqsError {
  return new SqsError(
    "InvalidParameterValueException",
    `The request has more than ${MOST_PARAMETERS} parameters; send fewer`,
  );
}

export function invalidAction(name: string): SqsError {
  return new SqsError(
    "InvalidAction",
    `The action ${quote(name).slice(1, -1)} is not valid for this endpoint.`,
  );
}

export function snsRefusal(): SqsError {
  return new SqsError(
    "InvalidAction",
    "SNS is not offered: this endpoint speaks only SQS; to fan a topic out, give it more groups in keelmq",
  );
}

export function isInt32(value: unknown): value is number {
  return typeof value === "number" && (value | 0) === value;
}
