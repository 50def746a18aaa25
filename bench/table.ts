import { formatFigure, type Measured, median, type Result } from "./results.ts";
import type { Bar, Target } from "./row.ts";

export const TABLE_HEAD: string =
  "| Row | Contender | Median | Spread | Against the best peer | Target |\n|---|---|--:|--:|--:|---|";

/** The best median among the contenders whose names start so, or else among the peers. */
function best({ name, better, contenders }: Result, prefix?: string): number {
  const rivals = contenders.filter((each) =>
    prefix === undefined ? each.peer : each.name.startsWith(prefix),
  );
  if (rivals.length === 0) throw new Error(`${name} has no ${prefix ?? "peer"} to compare with`);
  return (better === "higher" ? Math.max : Math.min)(...rivals.map(median));
}

function judge(result: Result, ours: number, bar: Bar): { met: boolean; text: string } {
  const sign = result.better === "higher" ? "≥" : "≤";
  const [value, bound] = "figure" in bar ? [ours, bar.figure] : [ours / best(result, bar.of), bar.times];
  const met = result.better === "higher" ? value >= bound : value <= bound;
  if ("figure" in bar) return { met, text: `${sign} ${bound}` };
  const peers = result.contenders.filter(({ peer }) => peer);
  const rival = bar.of ?? (peers.length === 1 ? peers[0]?.name : "best peer");
  return { met, text: `${sign} ${bound}× ${rival} (${formatFigure(value)}×)` };
}

function verdict(result: Result, ours: Measured, { anyOf }: Target): string {
  const bars = anyOf.map((bar) => judge(result, median(ours), bar));
  return `${bars.some(({ met }) => met) ? "met" : "**missed**"}: ${bars.map(({ text }) => text).join(" or ")}`;
}

/** A ratio above 1 is better than the best peer, whatever the unit. */
export function tableLines(result: Result): string[] {
  const { contenders, targets = [] } = result;
  const stray = targets.find(({ contender }) => !contenders.some(({ name }) => name.startsWith(contender)));
  if (stray) throw new Error(`${result.name} has a target for ${stray.contender}, which is not in it`);
  const peer = contenders.some(({ peer }) => peer) ? best(result) : undefined;
  return contenders.map((contender, index) => {
    const { name, figures } = contender;
    const middle = median(contender);
    const spread = (Math.max(...figures) - Math.min(...figures)) / middle;
    const cells = [
      index === 0 ? result.name : "",
      name,
      `${formatFigure(middle)} ${result.unit}`,
      figures.length > 1 ? `${Math.round(spread * 100)} %` : "",
      peer === undefined
        ? ""
        : `${formatFigure(result.better === "higher" ? middle / peer : peer / middle)}×`,
      targets
        .filter((target) => name.startsWith(target.contender))
        .map((target) => verdict(result, contender, target))
        .join("; "),
    ];
    return `| ${cells.join(" | ")} |`;
  });
}
