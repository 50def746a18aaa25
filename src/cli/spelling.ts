/** How a setting such as `segmentSize` is written in each place that can give it. */

/** A value, and what the user called it, for errors. */
export interface Given {
  readonly value: unknown;
  readonly spelling: string;
}

export function keyOf(name: string): string {
  return name.replace(/[A-Z]/g, "-$&").toLowerCase();
}

export function flagOf(name: string): string {
  return `--${keyOf(name)}`;
}

export function variableOf(name: string): string {
  return `KEELMQ_${name.replace(/[A-Z]/g, "_$&").toUpperCase()}`;
}
