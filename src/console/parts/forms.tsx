/** Forms, described by a table of their fields. */
import type { ComponentProps, JSX } from "preact";
import { useState } from "preact/hooks";
import { hasCode, messageOf } from "../../runtime/errors.ts";

/** A form's values by name. An empty field has none. */
export type Values = Readonly<Record<string, string | undefined>>;

export interface FieldSpec {
  readonly label: string;
  readonly type?: "number" | "datetime-local" | "lines";
  /** Makes it a menu. Each value has its label. */
  readonly choices?: Readonly<Record<string, string>>;
  readonly initial?: string | undefined;
  readonly placeholder?: string;
  readonly required?: true;
  /** Takes a whole row. */
  readonly isWide?: true;
  isShown?(values: Values): boolean;
}

/** Each field is named as the API names its option. */
export type Form = Readonly<Record<string, FieldSpec>>;

export function valuesOf(form: HTMLFormElement): Values {
  return Object.fromEntries([...new FormData(form)].filter(([, value]) => value !== "")) as Values;
}

/** Makes a form's `onSubmit`. */
export function submitted(handle: (values: Values) => void): (event: Event) => void {
  return (event) => {
    event.preventDefault();
    handle(valuesOf(event.currentTarget as HTMLFormElement));
  };
}

/**
 * An error's message, with the form's labels in place of the API's names. What it quotes is the user's, and stays.
 * So does a plain word after the first, as `rate` does in "rate is 5, which is not a rate".
 */
export function inWordsOf(form: Form, error: unknown): string {
  if (hasCode(error, "outcome_unknown"))
    return "No answer came, so this may or may not have been done. Look before you try again.";
  const quotedOrName = /"(?:[^"\\]|\\.)*"|(\w+)(?:\.\w+)?/g;
  return messageOf(error).replace(quotedOrName, (text, name: string | undefined, at: number) => {
    const isProse = at > 0 && /^[a-z]+$/.test(text);
    return name && !isProse && Object.hasOwn(form, name) ? (form[name] as FieldSpec).label : text;
  });
}

/** The API reads a bare number as milliseconds or bytes, which a person seldom means. */
export function withUnit(name: string, text: string, examples: string): string {
  if (/^\s*[\d.]+\s*$/.test(text) && Number(text) !== 0)
    throw new Error(`${name} is ${text.trim()}, with no unit; write it like ${examples}`);
  return text.trim();
}

export function durationIn(name: string, text: string, examples = "30s, 5m or 2h"): string {
  if (/\d ?M\s*$/.test(text))
    throw new Error(
      `${name} is ${text.trim()}, which could mean minutes or months; write m for minutes, or give days`,
    );
  return withUnit(name, text, examples);
}

export function Field({ label, ...input }: { label: string } & ComponentProps<"input">): JSX.Element {
  return (
    <label class="field">
      <span>{label}</span>
      <input autocomplete="off" autocapitalize="off" spellcheck={false} {...input} />
    </label>
  );
}

export function Fields({ of }: { of: Form }): JSX.Element {
  const [values, setValues] = useState<Values>({});
  const note = (event: Event): void =>
    setValues(valuesOf((event.target as HTMLInputElement).form as HTMLFormElement));
  return (
    <div class="fields" onInput={note}>
      {Object.entries(of)
        .filter(([, { isShown }]) => isShown?.(values) ?? true)
        .map(([name, spec]) => (
          <div key={name} class={spec.isWide && "whole-row"}>
            <Control name={name} spec={spec} />
          </div>
        ))}
    </div>
  );
}

function Control({ name, spec }: { name: string; spec: FieldSpec }): JSX.Element {
  const { label, type, choices, initial = "", placeholder, required } = spec;
  const common = { name, placeholder, required, defaultValue: initial };
  if (choices) {
    return (
      <label class="field">
        <span>{label}</span>
        <select name={name}>
          {Object.entries(choices).map(([value, text]) => (
            <option key={value} value={value} selected={value === initial}>
              {text}
            </option>
          ))}
        </select>
      </label>
    );
  }
  if (type === undefined) return <Field label={label} {...common} />;
  if (type !== "lines") return <Field label={label} type={type} step={1} {...common} />;
  return (
    <label class="field">
      <span>{label}</span>
      <textarea rows={5} spellcheck={false} {...common} />
    </label>
  );
}
