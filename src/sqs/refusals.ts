/** The refusals that many actions share. Their texts are AWS's, because some programs compare them. */
import { SqsError } from "./errors.ts";
import { shown } from "./text.ts";

export function invalid(message: string): SqsError {
  return new SqsError("InvalidParameterValueException", message);
}

export function invalidValue(parameter: string, value: string | number, reason: string): SqsError {
  return invalid(`Value ${shown(value)} for parameter ${parameter} is invalid. Reason: ${reason}`);
}

export function missing(parameter: string): SqsError {
  return new SqsError(
    "MissingRequiredParameterException",
    `The request must contain the parameter ${parameter}.`,
  );
}

export function noSuchQueue(): SqsError {
  return new SqsError("QueueDoesNotExist", "The specified queue does not exist.");
}

/** Query cannot tell an empty text from none, so neither protocol does. */
export function required<T>(parameter: string, value: T | undefined): T {
  if (value === undefined || value === "") throw missing(parameter);
  return value;
}

export function checkRange(
  parameter: string,
  value: number | undefined,
  min: number,
  max: number,
  reason?: string,
): void {
  if (value === undefined || (value >= min && value <= max)) return;
  throw invalidValue(parameter, value, reason ?? `Must be between ${min} and ${max}, if provided.`);
}
