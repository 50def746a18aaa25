/** The characters that SQS carries, which are those of XML 1.0. */

/** Surrogates pass this, and are checked in pairs. */
const FORBIDDEN = /[^\t\n\r -\uFFFD]/;
const EACH_FORBIDDEN = new RegExp(FORBIDDEN, "g");
const LONGEST_SHOWN = 1024;

export const ALLOWED_CHARACTERS = "#x9 | #xA | #xD | #x20 to #xD7FF | #xE000 to #xFFFD | #x10000 to #x10FFFF";

export function isCarriable(text: string): boolean {
  return !FORBIDDEN.test(text) && text.isWellFormed();
}

/** A caller's value, made fit to be part of an error's text. */
export function shown(value: string | number): string {
  return String(value).slice(0, LONGEST_SHOWN).replace(EACH_FORBIDDEN, "\uFFFD").toWellFormed();
}

export function isObject(value: unknown): value is Readonly<Record<string, unknown>> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Undefined unless the text is a JSON object. */
export function objectIn(json: string | undefined): Readonly<Record<string, unknown>> | undefined {
  if (json === undefined) return undefined;
  try {
    const value: unknown = JSON.parse(json);
    return isObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}
