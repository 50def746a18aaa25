/** A change is counted and described first, and then no more is done than was described. */
import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import type { Keelmq } from "../../client/index.ts";
import { hasCode } from "../../runtime/errors.ts";
import { legible } from "../format.ts";
import { useAction } from "../loading.ts";
import { useSession } from "../session.ts";
import { ActButton } from "./buttons.tsx";
import { FormDialog } from "./dialogs.tsx";
import type { Form, Values } from "./forms.tsx";
import { Warning } from "./layout.tsx";

export interface Plan {
  readonly effect: string;
  readonly detail?: string;
  readonly destroys?: boolean;
  /** Resolves to what was done, in words. Unless `mayGrow`, it fails with `more_than_expected` rather than do more. */
  make(mq: Keelmq, mayGrow: boolean): Promise<string>;
}

export interface Proposal {
  readonly title: string;
  readonly verb: string;
  /** With a form, the plan waits for a button of its own. Without, it is made as the dialog opens. */
  readonly form?: { readonly fields: Form; readonly button: string };
  /** Changes nothing. */
  plan(mq: Keelmq, values: Values): Plan | Promise<Plan>;
}

/** A button that opens the proposal. */
export function Propose({ to, children }: { to: Proposal; children: string }): JSX.Element {
  const { show } = useSession();
  return <ActButton onAct={() => show(<Confirm proposal={to} />)}>{children}</ActButton>;
}

function Confirm({ proposal }: { proposal: Proposal }): JSX.Element {
  const { title, verb, form } = proposal;
  const { changed, show } = useSession();
  const [planning, making] = [useAction(), useAction()];
  const [planned, setPlanned] = useState<{ plan: Plan; values: Values; hasGrown: boolean } | undefined>(
    undefined,
  );
  const [mayGrow, setMayGrow] = useState(false);
  const edits = useRef(0);

  const makePlan = (values: Values, hasGrown = false): Promise<void> =>
    planning.run(async (mq) => {
      const editsBefore = edits.current;
      setPlanned(undefined);
      setMayGrow(false);
      const plan = await proposal.plan(mq, values);
      if (edits.current === editsBefore) setPlanned({ plan, values, hasGrown });
    });
  const forgetPlan = (): void => {
    edits.current++;
    setPlanned(undefined);
  };
  const confirm = (): Promise<void> =>
    making.run(async (mq) => {
      if (!planned) return;
      try {
        changed(await planned.plan.make(mq, mayGrow));
        show(undefined);
      } catch (error) {
        if (!hasCode(error, "more_than_expected")) throw error;
        makePlan(planned.values, true);
      }
    });
  useEffect(() => {
    if (!form) makePlan({});
  }, []);

  const buttons = (
    <>
      {(form || planning.error) && (
        <button type="submit" disabled={planned !== undefined || making.isBusy}>
          {form?.button ?? "Try again"}
        </button>
      )}
      <ActButton
        class={planned?.plan.destroys ? "danger" : "primary"}
        disabled={!planned || making.isBusy}
        onAct={confirm}
      >
        {verb}
      </ActButton>
    </>
  );
  return (
    <FormDialog
      title={title}
      form={form?.fields ?? {}}
      isChanging={making.isBusy}
      error={planning.error ?? making.error}
      buttons={buttons}
      onSubmit={(values) => makePlan(values)}
      onInput={forgetPlan}
    >
      {planned?.hasGrown && (
        <Warning>Nothing was done, because more had arrived. This is a new count.</Warning>
      )}
      <div class={planned ? "plan" : "muted"} role="status">
        {planning.isBusy && "Asking the broker…"}
        {planned && <strong>{legible(planned.plan.effect)}</strong>}
        {planned?.plan.detail && <p>{planned.plan.detail}</p>}
      </div>
      {planned?.hasGrown && (
        // Ticking this is no edit of the form.
        <label onInput={(event) => event.stopPropagation()}>
          <input type="checkbox" checked={mayGrow} onChange={() => setMayGrow(!mayGrow)} /> Go ahead even if
          more arrives
        </label>
      )}
    </FormDialog>
  );
}
