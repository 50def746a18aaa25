/** Warnings of input that is taken, but is probably not what was meant. */
const MOST_WARNINGS = 100;

const given = new Set<string>();
/** Not a logger, which is silent in a program that has attached no sink. */
let show = (warning: string): void => console.warn("keelmq: %s", warning);

export function showWarningsWith(shower: (warning: string) => void): void {
  show = shower;
}

/** Shows only the first warning of each `kind` in a process. */
export function warnOnce(kind: string, warning: string): void {
  if (given.has(kind) || given.size >= MOST_WARNINGS) return;
  given.add(kind);
  show(warning);
}
