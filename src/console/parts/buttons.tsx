/** Buttons that change something, and that act only when they were meant. */
import type { ComponentChildren, JSX } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

/** Longer than the gap in a double click. */
const SETTLING_MS = 600;

interface ActButtonProps {
  readonly class?: string | undefined;
  readonly disabled?: boolean;
  readonly children: ComponentChildren;
  onAct(): void;
}

/** The second click of a double click, or a held key, was meant for whatever was there before. It does nothing. */
export function ActButton({ onAct, ...button }: ActButtonProps): JSX.Element {
  return (
    <button
      type="button"
      {...button}
      onClick={({ detail }) => detail < 2 && onAct()}
      onKeyDown={(event) => event.repeat && event.key === "Enter" && event.preventDefault()}
    />
  );
}

/** A row's buttons. They are off for a moment after the row has appeared or moved, perhaps under the pointer. */
export function RowActions({
  isBusy = false,
  children,
}: {
  isBusy?: boolean;
  children: ComponentChildren;
}): JSX.Element {
  const box = useRef<HTMLFieldSetElement>(null);
  const [top, setTop] = useState<number | undefined>(undefined);
  const [settledTop, setSettledTop] = useState<number | undefined>(undefined);
  useLayoutEffect(() => setTop(Math.round((box.current?.getBoundingClientRect().top ?? 0) + scrollY)));
  useEffect(() => {
    const timer = setTimeout(() => setSettledTop(top), SETTLING_MS);
    return () => clearTimeout(timer);
  }, [top]);
  return (
    <fieldset ref={box} class="row-actions" disabled={isBusy || top === undefined || top !== settledTop}>
      {children}
    </fieldset>
  );
}
