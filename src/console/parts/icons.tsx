import type { JSX } from "preact";

/** `path` is drawn on a grid of 20 by 20. */
export function Icon({ path }: { path: string }): JSX.Element {
  return (
    <svg class="icon" viewBox="0 0 20 20" aria-hidden="true">
      <path d={path} />
    </svg>
  );
}

export function Brand(): JSX.Element {
  return (
    <span class="brand">
      <Icon path="M2.5 5h15c0 4-3 6.5-7.5 7.5C5.5 11.5 2.5 9 2.5 5zM10 2v16" />
      keelmq
    </span>
  );
}
