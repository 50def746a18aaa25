import type { ComponentChildren, ComponentProps, JSX } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { Keelmq } from "../../client/index.ts";
import { useAction } from "../loading.ts";
import { useSession } from "../session.ts";
import { Problem } from "./layout.tsx";

/** A form's values by name. An empty field has none. */
export type Fields = Readonly<Record<string, string | undefined>>;

/** Makes a form's `onSubmit`. */
export function submitted(handle: (fields: Fields) => void): (event: Event) => void {
  return (event) => {
    event.preventDefault();
    const entries = [...new FormData(event.currentTarget as HTMLFormElement)];
    handle(Object.fromEntries(entries.filter(([, value]) => value !== "")) as Fields);
  };
}

export function Field({ label, ...input }: { label: string } & ComponentProps<"input">): JSX.Element {
  return (
    <label class="field">
      <span>{label}</span>
      <input autocomplete="off" autocapitalize="off" spellcheck={false} {...input} />
    </label>
  );
}

export interface Closable {
  onClose(): void;
}

interface DialogProps extends Closable {
  readonly title: string;
  readonly children: ComponentChildren;
}

/** The browser's own modal dialog, which keeps the focus inside, closes on Escape and gives the focus back. */
export function Dialog({ title, onClose, children }: DialogProps): JSX.Element {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    return () => element?.close();
  }, []);
  return (
    <dialog ref={dialog} aria-label={title} onClose={onClose}>
      <h2>{title}</h2>
      {children}
    </dialog>
  );
}

export function DialogButtons({
  onClose,
  children,
}: Closable & { children: ComponentChildren }): JSX.Element {
  return (
    <div class="actions">
      <button type="button" onClick={onClose}>
        Cancel
      </button>
      {children}
    </div>
  );
}

/** A change that is described before it is made. */
export interface Proposal {
  readonly title: string;
  readonly effect: string;
  readonly verb: string;
  readonly destroys?: boolean;
  /** Resolves to what was done, in words. */
  make(mq: Keelmq): Promise<string>;
}

export function Confirm({ proposal, onClose }: Closable & { proposal: Proposal }): JSX.Element {
  const { changed } = useSession();
  const action = useAction();
  const confirm = (): Promise<void> =>
    action.run(async (mq) => {
      changed(await proposal.make(mq));
      onClose();
    });
  return (
    <Dialog title={proposal.title} onClose={onClose}>
      <p>{proposal.effect}</p>
      <Problem error={action.error} />
      <DialogButtons onClose={onClose}>
        <button type="button" class={proposal.destroys ? "danger" : "primary"} onClick={confirm}>
          {proposal.verb}
        </button>
      </DialogButtons>
    </Dialog>
  );
}
