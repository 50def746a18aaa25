/** Draws rows as an SVG of bars, a panel and a scale to each row. */
import { formatFigure, type Measured, median, type Result } from "./results.ts";

const PANEL_WIDTH = 450;
const LABEL_WIDTH = 180;
const BAR_WIDTH = 180;
const LINE = 21;
const HEAD = 44;
const MARGIN = 16;

// It paints its own background, because a page's theme need not be the one that the browser reports.
const STYLE = `text{font:13px system-ui,sans-serif;fill:#1f2328}.title{font-weight:600}
.note{font-size:11px;fill:#59636e}.page{fill:#fff}.peer{fill:#9aa4af}.ours{fill:#0969da}
@media(prefers-color-scheme:dark){text{fill:#e6edf3}.note{fill:#9198a1}.page{fill:#0d1117}.peer{fill:#656c76}.ours{fill:#4493f8}}`;

export interface Panel {
  readonly title: string;
  readonly result: Result;
}

function text(x: number, y: number, content: string, attributes: string = ""): string {
  const escaped = content.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
  return `<text x="${x}" y="${y}" ${attributes}>${escaped}</text>`;
}

const withoutCeiling = ({ contenders }: Result): Measured[] =>
  contenders.filter(({ role }) => role !== "ceiling");

function draw({ title, result }: Panel): string {
  const shown = withoutCeiling(result).map(({ name, figures }) => ({ name, figure: median(figures) }));
  const longest = Math.max(...shown.map(({ figure }) => figure));
  const direction = result.better === "higher" ? 1 : -1;
  const ranked = shown.toSorted((a, b) => direction * (b.figure - a.figure));
  const bars = ranked.flatMap((contender, index) => {
    const y = HEAD + index * LINE;
    const width = Math.max(1, Math.round((BAR_WIDTH * contender.figure) / longest));
    const kind = contender.name.startsWith("keelmq") ? "ours" : "peer";
    return [
      text(LABEL_WIDTH - 8, y + 12, contender.name.replace(/, concurrency .*/, ""), 'text-anchor="end"'),
      `<rect class="${kind}" x="${LABEL_WIDTH}" y="${y}" width="${width}" height="15" rx="2"/>`,
      text(LABEL_WIDTH + width + 6, y + 12, formatFigure(contender.figure)),
    ];
  });
  const note = `${result.unit}, ${result.better} is better`;
  return [text(0, 14, title, 'class="title"'), text(0, 31, note, 'class="note"'), ...bars].join("\n");
}

export function chart(panels: readonly Panel[]): string {
  const groups: string[] = [];
  let y = MARGIN;
  for (let first = 0; first < panels.length; first += 2) {
    const pair = panels.slice(first, first + 2);
    for (const [column, panel] of pair.entries()) {
      groups.push(`<g transform="translate(${MARGIN + column * PANEL_WIDTH} ${y})">\n${draw(panel)}\n</g>`);
    }
    y += HEAD + LINE * Math.max(...pair.map(({ result }) => withoutCeiling(result).length)) + MARGIN;
  }
  const width = 2 * (PANEL_WIDTH + MARGIN);
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${y}" viewBox="0 0 ${width} ${y}" role="img">
<title>keelmq beside its peers</title>
<style>${STYLE}</style>
<rect class="page" width="${width}" height="${y}" rx="8"/>
${groups.join("\n")}
</svg>
`;
}
