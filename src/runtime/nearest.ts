import { BrokerError, quote } from "./errors.ts";

const LONGEST_COMPARED = 64;
/** A client can ask for a search at any rate, among any number of topics. */
const MOST_NAMES_COMPARED = 1000;
const MOST_TYPOS = 3;
const LETTERS_PER_TYPO = 4;

/** The known name that takes the fewest edits to reach from a mistyped one. */
export function nearest(name: string, known: readonly string[]): string | undefined {
  const typed = name.slice(0, LONGEST_COMPARED).toLowerCase();
  const distances = known.map((candidate) => editDistance(typed, candidate.toLowerCase()));
  return known[distances.indexOf(Math.min(...distances))];
}

export function unknownName(noun: "option" | "setting", name: string, known: readonly string[]): BrokerError {
  return new BrokerError(noun === "option" ? "invalid_request" : "invalid_setting", {
    problem: `There is no ${noun} ${quote(name)}`,
    remedy: `the nearest is ${nearest(name, known)}`,
  });
}

/** The nearest known name, if it is so near that `name` is likely a misspelling of it. */
export function misspelt(name: string, known: Iterable<string>): string | undefined {
  const typed = name.toLowerCase();
  let allowed = Math.min(MOST_TYPOS, Math.max(1, Math.floor(typed.length / LETTERS_PER_TYPO)));
  let meant: string | undefined;
  let compared = 0;
  for (const candidate of known) {
    if (Math.abs(candidate.length - typed.length) > allowed) continue;
    if (compared++ === MOST_NAMES_COMPARED) break;
    const distance = editDistance(typed, candidate.toLowerCase(), allowed);
    if (distance <= allowed) [meant, allowed] = [candidate, distance - 1];
  }
  return meant;
}

/** An edit adds, drops or replaces a letter, or swaps two neighbours. Past `most`, it stops counting. */
function editDistance(from: string, to: string, most = Number.POSITIVE_INFINITY): number {
  // Names often share a long start, which takes no edit.
  let shared = 0;
  while (shared < from.length && from[shared] === to[shared]) shared++;
  if (shared > 0) return editDistance(from.slice(shared), to.slice(shared), most);
  let above: number[] = [];
  let row = Array.from({ length: to.length + 1 }, (_, column) => column);
  for (let line = 0; line < from.length; line++) {
    const twoAbove = above;
    above = row;
    row = [line + 1];
    for (let column = 0; column < to.length; column++) {
      let edits = (above[column] as number) + (from[line] === to[column] ? 0 : 1);
      if (from[line] === to[column - 1] && from[line - 1] === to[column])
        edits = Math.min(edits, (twoAbove[column - 1] as number) + 1);
      row.push(Math.min(edits, (above[column + 1] as number) + 1, (row[column] as number) + 1));
    }
    if (Math.min(...row) > most) return most + 1;
  }
  return row[to.length] as number;
}
