import { isPlainObject } from "./arguments.ts";

/** The deepest valid argument is a settlement: an object of lists of objects. */
const DEEPEST = 3;

/**
 * An argument as it is now, for a call that reads it after its caller has gone on. What is not plain data, such
 * as a signal, is passed through, so that whoever checks the argument sees what the caller gave.
 */
export function copyArgument<T>(value: T, depth: number = DEEPEST): T {
  if (typeof value !== "object" || value === null) return value;
  if (value instanceof Date) return new Date(value) as T;
  if (depth === 0) return value;
  if (Array.isArray(value)) return value.map((each) => copyArgument(each, depth - 1)) as T;
  // A copy would lose a `toJSON` of its class, and with it the meaning of a schedule's body.
  if (!isPlainObject(value) || typeof value.toJSON === "function") return value;
  // Spread first, so that a property named `__proto__` stays a property.
  const copy: Record<string, unknown> = { ...value };
  for (const name in value) copy[name] = copyArgument(value[name], depth - 1);
  return copy as T;
}
