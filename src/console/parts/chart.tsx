import type { JSX } from "preact";
import { useEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import { localTime } from "../format.ts";
import type { Sample } from "../status-history.ts";

const HEIGHT_PX = 150;
const HALF_LABEL_PX = 24;
const LEAST_WINDOW_MS = 30_000;

export interface Measure {
  readonly title: string;
  readonly lines: readonly { readonly field: keyof Sample; readonly label: string; readonly tone: string }[];
  /** The steps that the vertical axis may take. */
  readonly steps: number[];
  figure(value: number): string;
  tick(value: number): string;
}

interface ChartProps {
  readonly measure: Measure;
  readonly samples: readonly Sample[];
  /** The moment under the pointer, if it is over a chart. */
  readonly pointedAtMs: number | undefined;
  onPoint(atMs: number | undefined): void;
}

/** A canvas knows no CSS, so colours are looked up at each drawing, and follow the colour scheme. */
function colour(name: string, opacity = ""): () => string {
  return () => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim() + opacity;
}

/** Ends at the newest sample. uPlot's own range reaches into the future while there is only one. */
function windowOf(times: ArrayLike<number> = []): [number, number] {
  const last = times[times.length - 1] ?? Date.now();
  return [Math.min(times[0] ?? last, last - LEAST_WINDOW_MS), last];
}

function fits(chart: uPlot, timeMs: number): boolean {
  return chart.valToPos(timeMs, "x") + HALF_LABEL_PX <= chart.bbox.width / devicePixelRatio;
}

function optionsOf(
  { lines, steps, tick }: Measure,
  onPoint: ChartProps["onPoint"],
): Omit<uPlot.Options, "width"> {
  const font = `11px ${getComputedStyle(document.body).fontFamily}`;
  const axis = { stroke: colour("muted"), font, ticks: { show: false } };
  return {
    height: HEIGHT_PX,
    ms: 1,
    padding: [8, 4, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { x: false } },
    hooks: { setCursor: [({ cursor: { idx }, data }) => onPoint(idx == null ? undefined : data[0][idx])] },
    scales: {
      x: { range: ({ data }) => windowOf(data[0]) },
      y: { range: (_, _least, most) => [0, Math.max(4, most * 1.15)] },
    },
    axes: [
      {
        ...axis,
        size: 28,
        gap: 10,
        space: 70,
        grid: { show: false },
        values: (chart, times) =>
          times.map((time) => (fits(chart, time) ? localTime(time).slice(11, 19) : "")),
      },
      {
        ...axis,
        size: 58,
        space: 24,
        incrs: steps,
        grid: { stroke: colour("line"), width: 1 },
        values: (_, values) => values.map(tick),
      },
    ],
    series: [
      {},
      ...lines.map(({ tone }) => ({
        stroke: colour(tone),
        fill: colour(tone, "14"),
        width: 1.75,
        points: { show: false },
      })),
    ],
  };
}

export function Chart({ measure, samples, pointedAtMs, onPoint }: ChartProps): JSX.Element {
  const box = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | undefined>(undefined);
  const shown = samples.find(({ atMs }) => atMs === pointedAtMs) ?? samples.at(-1);

  useEffect(() => {
    const element = box.current as HTMLDivElement;
    const chart = new uPlot(
      { ...optionsOf(measure, onPoint), width: element.clientWidth },
      undefined,
      element,
    );
    const resizes = new ResizeObserver(() =>
      chart.setSize({ width: element.clientWidth, height: HEIGHT_PX }),
    );
    resizes.observe(element);
    plot.current = chart;
    return () => {
      resizes.disconnect();
      chart.destroy();
    };
  }, [measure]);

  useEffect(() => {
    const values = measure.lines.map(({ field }) => samples.map((sample) => sample[field]));
    plot.current?.setData([samples.map(({ atMs }) => atMs), ...values]);
  }, [measure, samples]);

  return (
    <section class="card chart" aria-label={measure.title}>
      <h2>{measure.title}</h2>
      <dl class="readings">
        {measure.lines.map(({ field, label, tone }) => {
          const value = shown?.[field] ?? null;
          return (
            <div key={field} style={{ "--tone": `var(--${tone})` }}>
              <dt>{label}</dt>
              <dd>{value === null ? "–" : measure.figure(value)}</dd>
            </div>
          );
        })}
      </dl>
      <div ref={box} class="plot" aria-hidden="true" />
    </section>
  );
}
