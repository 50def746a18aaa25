import type { ComponentChildren, JSX } from "preact";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { useSession } from "../session.ts";
import { Fields, type Form, inWordsOf, submitted, type Values } from "./forms.tsx";
import { Problem } from "./layout.tsx";

interface DialogProps {
  readonly title: string;
  /** Nothing closes it meanwhile. */
  readonly isLocked?: boolean;
  readonly children: ComponentChildren;
  onClose(): void;
}

/** The browser's own modal dialog, which keeps the focus inside, closes on Escape and gives the focus back. */
export function Dialog({ title, isLocked = false, onClose, children }: DialogProps): JSX.Element {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    return () => element?.close();
  }, []);
  // The event also comes after the dialog has been removed. And a browser lets no page refuse a second Escape.
  const closed = (): void => {
    if (isLocked) dialog.current?.showModal();
    else if (dialog.current) onClose();
  };
  return (
    <dialog
      ref={dialog}
      aria-label={title}
      aria-busy={isLocked}
      onCancel={(event) => isLocked && event.preventDefault()}
      onClose={closed}
    >
      <h2>{title}</h2>
      {children}
    </dialog>
  );
}

interface FormDialogProps {
  readonly title: string;
  readonly form: Form;
  /** Set while the broker has a change that it has yet to answer. */
  readonly isChanging: boolean;
  readonly error: unknown;
  readonly buttons: ComponentChildren;
  readonly children?: ComponentChildren;
  onSubmit(values: Values): void;
  onInput?(): void;
}

/**
 * For `show`. It closes when the user goes to another page, since it was opened for this one. A request cannot be
 * called back, so while one is under way the dialog stays, and cannot be cancelled.
 */
export function FormDialog(props: FormDialogProps): JSX.Element {
  const { title, form, isChanging, error, buttons, children, onSubmit, onInput } = props;
  const { show } = useSession();
  const close = (): void => show(undefined);
  useEffect(() => {
    if (!isChanging) addEventListener("hashchange", close);
    return () => removeEventListener("hashchange", close);
  }, [isChanging]);
  return (
    <Dialog title={title} isLocked={isChanging} onClose={close}>
      <form onSubmit={submitted(onSubmit)} onInput={() => onInput?.()}>
        <Fields of={form} />
        {children}
        <Problem error={error && inWordsOf(form, error)} />
        <div class="actions">
          <span class="muted" role="status">
            {isChanging && "Waiting for the broker. This cannot be called back."}
          </span>
          <button type="button" disabled={isChanging} onClick={close}>
            Cancel
          </button>
          {buttons}
        </div>
      </form>
    </Dialog>
  );
}
