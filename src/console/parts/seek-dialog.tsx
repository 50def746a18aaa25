import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { GroupInfo, Position, Sought } from "../../client/index.ts";
import { counted } from "../format.ts";
import { useAction } from "../loading.ts";
import { useSession } from "../session.ts";
import { type Closable, Dialog, DialogButtons, Field, submitted } from "./forms.tsx";
import { Problem } from "./layout.tsx";

function effectOf({ skipped, replayed }: Sought): string {
  return `${counted(skipped, "message")} skipped, ${counted(replayed, "message")} replayed`;
}

/** A group moves only to a position whose dry run is on the screen. */
export function SeekDialog({ group, onClose }: Closable & { group: GroupInfo }): JSX.Element {
  const { changed } = useSession();
  const action = useAction();
  const [choice, setChoice] = useState("earliest");
  const [time, setTime] = useState("");
  const [dryRun, setDryRun] = useState<(Sought & { to: Position }) | undefined>(undefined);
  const to = choice === "time" ? new Date(time).getTime() : choice;
  const preview = dryRun?.to === to ? dryRun : undefined;

  const submit = submitted(() =>
    action.run(async (mq) => {
      const sought = await mq.seek(group.topic, group.name, { to, dryRun: !preview });
      if (!preview) return setDryRun({ ...sought, to });
      changed(`Moved ${group.name}: ${effectOf(sought)}`);
      onClose();
    }),
  );
  return (
    <Dialog title={`Seek ${group.name}`} onClose={onClose}>
      <form onSubmit={submit}>
        <p class="muted">Moving a group ends its leases and retries. Its dead letters stay.</p>
        <div class="fields roomy">
          <label class="field">
            <span>Move to</span>
            <select value={choice} onChange={(event) => setChoice(event.currentTarget.value)}>
              <option value="earliest">The oldest message</option>
              <option value="latest">The next one to be sent</option>
              <option value="time">A time</option>
            </select>
          </label>
          {choice === "time" && (
            <Field
              label="Time"
              type="datetime-local"
              step={1}
              required
              value={time}
              onInput={(event) => setTime(event.currentTarget.value)}
            />
          )}
        </div>
        <div class="dry-run" role="status">
          {preview && (
            <>
              <strong>{effectOf(preview)}</strong>
              <div>This was a dry run. Nothing has changed yet.</div>
            </>
          )}
        </div>
        <Problem error={action.error} />
        <DialogButtons onClose={onClose}>
          {/* Two buttons, so that a double click or a held Enter cannot pass over the dry run. */}
          <button type="submit" disabled={preview !== undefined}>
            Dry run
          </button>
          <button type="submit" class={preview?.skipped ? "danger" : "primary"} disabled={!preview}>
            Seek
          </button>
        </DialogButtons>
      </form>
    </Dialog>
  );
}
