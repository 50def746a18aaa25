import { formatFigure, type Measured, median, type Result } from "./results.ts";
import type { Role, Target } from "./row.ts";
import { judge, ratios, rivalOf, type Verdict } from "./verdict.ts";

export const TABLE_HEAD: string =
  "| Row | Contender | Figure | Against the best peer | Of the ceiling | Target |\n|---|---|--:|--:|--:|---|";

/** The median of the rounds, and then their range. */
function summary(values: readonly number[], suffix: string): string {
  const [least, most] = [Math.min(...values), Math.max(...values)].map(formatFigure);
  return `${formatFigure(median(values))}${suffix}${least === most ? "" : ` (${least} to ${most})`}`;
}

function figureCell({ unit }: Result, { figures, details = {} }: Measured): string {
  const further = Object.entries(details).map(([name, values]) => `${name} ${formatFigure(median(values))}`);
  return [summary(figures, ` ${unit}`), ...further].join(", ");
}

/** Above 1 is better than the other, whatever the unit. */
export function advantage({ better }: Result, contender: Measured, other: Measured): number[] {
  return better === "higher" ? ratios(contender, other) : ratios(other, contender);
}

function goal(result: Result, target: Target): string {
  const bar = "figure" in target ? target.figure : `${target.times}× ${target.of ?? rivalOf(result).name}`;
  return `${result.better === "higher" ? "≥" : "≤"} ${bar}`;
}

function targetCell(result: Result, subject: Measured, target: Target): string {
  const { verdict, values } = judge(result, subject, target);
  const isInAnotherColumn = "figure" in target || (target.of === undefined && result.better === "higher");
  const ratio = isInAnotherColumn ? "" : `, at ${summary(values, "×")}`;
  return `${verdict === "missed" ? "**missed**" : verdict}: ${goal(result, target)}${ratio}`;
}

function targetsOf({ targets = [] }: Result, { name }: Measured): Target[] {
  return targets.filter(({ contender }) => name.startsWith(contender));
}

function line(cells: readonly string[]): string {
  return `| ${cells.join(" | ")} |`;
}

export function markdownTable(head: string, rows: readonly (readonly string[])[]): string {
  return [head, ...rows.map(line)].join("\n");
}

/** Each target of the row, for each contender that it names. The cells are row, contender, target and outcome. */
export function verdicts(result: Result): { verdict: Verdict; cells: string[] }[] {
  return result.contenders.flatMap((contender) =>
    targetsOf(result, contender).map((target) => {
      const { verdict, values } = judge(result, contender, target);
      const outcome = summary(values, "figure" in target ? ` ${result.unit}` : "×");
      return { verdict, cells: [result.name, contender.name, goal(result, target), outcome] };
    }),
  );
}

export function tableLines(result: Result): string[] {
  const { contenders, targets = [] } = result;
  const stray = targets.find(({ contender }) => !contenders.some(({ name }) => name.startsWith(contender)));
  if (stray) throw new Error(`${result.name} has a target for ${stray.contender}, which is not in it`);
  const first = (wanted: Role): Measured | undefined => contenders.find(({ role }) => role === wanted);
  const [peer, ceiling] = [first("peer") && rivalOf(result), first("ceiling")];
  return contenders.map((contender, index) => {
    const { name, role } = contender;
    const cells = [
      index === 0 ? result.name : "",
      name,
      figureCell(result, contender),
      peer ? summary(advantage(result, contender, peer), "×") : "",
      ceiling && role === "subject"
        ? `${Math.round(100 * median(advantage(result, contender, ceiling)))} %`
        : "",
      targetsOf(result, contender)
        .map((target) => targetCell(result, contender, target))
        .join("; "),
    ];
    return line(cells);
  });
}
