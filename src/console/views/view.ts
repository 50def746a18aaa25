import type { JSX } from "preact";
import type { Loaded } from "../loading.ts";
import type { Params } from "../route.ts";
import type { StatusHistory } from "../status-history.ts";

export interface ViewProps {
  readonly params: Params;
  readonly statusHistory: Loaded<StatusHistory>;
}

export interface View {
  /** What follows `#/` in the URL. */
  readonly path: string;
  readonly title: string;
  /** An SVG path on a grid of 20 by 20. */
  readonly icon: string;
  View(props: ViewProps): JSX.Element;
}
