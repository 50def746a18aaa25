const LONGEST_COMPARED = 64;

/** The known name that takes the fewest edits to reach from a mistyped one. */
export function nearest(name: string, known: readonly string[]): string | undefined {
  const typed = name.slice(0, LONGEST_COMPARED).toLowerCase();
  const distances = known.map((candidate) => editDistance(typed, candidate.toLowerCase()));
  return known[distances.indexOf(Math.min(...distances))];
}

function editDistance(from: string, to: string): number {
  let row = Array.from({ length: to.length + 1 }, (_, column) => column);
  for (let line = 0; line < from.length; line++) {
    const above = row;
    row = [line + 1];
    for (let column = 0; column < to.length; column++) {
      const replaced = (above[column] as number) + (from[line] === to[column] ? 0 : 1);
      row.push(Math.min(replaced, (above[column + 1] as number) + 1, (row[column] as number) + 1));
    }
  }
  return row[to.length] as number;
}
