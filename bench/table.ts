import { formatFigure, type Measured, median, type Result } from "./results.ts";
import type { Role, Target } from "./row.ts";
import { judge, ratios, rivalOf } from "./verdict.ts";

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
function advantage({ better }: Result, contender: Measured, other: Measured): number[] {
  return better === "higher" ? ratios(contender, other) : ratios(other, contender);
}

function targetCell(result: Result, subject: Measured, target: Target): string {
  const { verdict, values } = judge(result, subject, target);
  const start = `${verdict === "missed" ? "**missed**" : verdict}: ${result.better === "higher" ? "≥" : "≤"}`;
  if ("figure" in target) return `${start} ${target.figure}`;
  const isInRatioColumn = target.of === undefined && result.better === "higher";
  const ratio = isInRatioColumn ? "" : `, at ${summary(values, "×")}`;
  return `${start} ${target.times}× ${target.of ?? rivalOf(result).name}${ratio}`;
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
      targets
        .filter((target) => name.startsWith(target.contender))
        .map((target) => targetCell(result, contender, target))
        .join("; "),
    ];
    return `| ${cells.join(" | ")} |`;
  });
}
