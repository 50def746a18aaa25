/** A form that edits settings sends only what was changed, so it undoes nobody else's change to another field. */
import type { FieldSpec, Values } from "../parts/forms.tsx";

export interface Setting extends FieldSpec {
  /** Turns the field's text into the option's value. An emptied field is `null`. */
  read(text: string, name: string): unknown;
}

export interface Edits<Options> {
  readonly options: Options;
  /** A line for each change. */
  readonly text: string;
}

export function editsOf<Options>(
  settings: Readonly<Record<string, Setting>>,
  values: Values,
): Edits<Options> {
  const changes = Object.entries(settings)
    .map(([name, setting]) => ({ name, setting, text: values[name]?.trim() ?? "" }))
    .filter(({ setting, text }) => text !== (setting.initial ?? ""));
  if (changes.length === 0) throw new Error("No field has been changed");
  const shown = ({ choices, placeholder }: Setting, text = ""): string =>
    choices?.[text] ?? (text || `${placeholder}`);
  return {
    options: Object.fromEntries(
      changes.map(({ name, setting, text }) => [name, text === "" ? null : setting.read(text, name)]),
    ) as Options,
    text: changes
      .map(
        ({ setting, text }) =>
          `${setting.label}: ${shown(setting, setting.initial)} → ${shown(setting, text)}`,
      )
      .join("\n"),
  };
}
