import type { Row } from "./row.ts";

export const TABLE_HEAD: string =
  "| Row | Contender | Median | Spread | Against the best peer |\n|---|---|--:|--:|--:|";

function median(figures: readonly number[]): number {
  return figures.toSorted((a, b) => a - b)[figures.length >> 1] as number;
}

/** `figures` holds each contender's rounds. A ratio above 1 is better than the peer, whatever the unit. */
export function tableLines(row: Row, figures: readonly (readonly number[])[]): string[] {
  const medians = figures.map(median);
  const peers = medians.filter((_, index) => row.contenders[index]?.peer);
  return row.contenders.map(({ name }, index) => {
    const rounds = figures[index] as readonly number[];
    const middle = medians[index] as number;
    const ratio = row.better === "higher" ? middle / Math.max(...peers) : Math.min(...peers) / middle;
    const spread = (Math.max(...rounds) - Math.min(...rounds)) / middle;
    const cells = [
      index === 0 ? row.name : "",
      name,
      `${middle.toLocaleString("en-US", { maximumSignificantDigits: 3 })} ${row.unit}`,
      rounds.length > 1 ? `${Math.round(spread * 100)} %` : "",
      peers.length > 0 ? `${ratio.toLocaleString("en-US", { maximumSignificantDigits: 3 })}×` : "",
    ];
    return `| ${cells.join(" | ")} |`;
  });
}
