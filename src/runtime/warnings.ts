/** Warnings of input that is taken, but is probably not what was meant. */
const MOST_KINDS = 100;
const MOST_SUBJECTS = 100;

/** The subjects that have been warned of, by kind. */
const given = new Map<string, Set<string>>();
/** Not a logger, which is silent in a program that has attached no sink. */
let show = (warning: string): void => console.warn("keelmq: %s", warning);

export function showWarningsWith(shower: (warning: string) => void): void {
  show = shower;
}

/** Shows a process's first warning of each `kind` about each `subject`. A kind with many subjects silences only itself. */
export function warnOnce(kind: string, warning: string, subject = ""): void {
  if (!given.has(kind) && given.size < MOST_KINDS) given.set(kind, new Set());
  const subjects = given.get(kind);
  if (!subjects || subjects.has(subject) || subjects.size >= MOST_SUBJECTS) return;
  subjects.add(subject);
  show(warning);
}
