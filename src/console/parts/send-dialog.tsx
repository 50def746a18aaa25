import type { JSX } from "preact";
import { fromNow } from "../format.ts";
import { useAction } from "../loading.ts";
import { useSession } from "../session.ts";
import { type Closable, Dialog, DialogButtons, Field, submitted } from "./forms.tsx";
import { Problem } from "./layout.tsx";

export function SendDialog({ topic, onClose }: Closable & { topic: string | undefined }): JSX.Element {
  const { changed } = useSession();
  const action = useAction();
  const send = submitted(({ topic: name = "", body = "", keys, ...options }) =>
    action.run(async (mq) => {
      const sent = await mq.send(name.trim(), body, { ...options, keys: keys?.match(/\S+/g) ?? undefined });
      changed(`Sent ${sent.id} to ${sent.topic}${sent.dueAt ? `, due ${fromNow(sent.dueAt)}` : ""}`);
      onClose();
    }),
  );
  return (
    <Dialog title="Send a message" onClose={onClose}>
      <form onSubmit={send}>
        <Field label="Topic" name="topic" defaultValue={topic} required placeholder="orders" />
        <label class="field">
          <span>Body</span>
          <textarea name="body" rows={5} spellcheck={false} placeholder='{"total": 42}' />
        </label>
        <div class="fields">
          <Field label="Keys" name="keys" placeholder="a-17 b-42" />
          <Field label="Tag" name="tag" />
          <Field label="Order key" name="orderKey" />
          <Field label="Delay" name="delay" placeholder="30s, 5m, 2h" />
        </div>
        <Problem error={action.error} />
        <DialogButtons onClose={onClose}>
          <button type="submit" class="primary">
            Send
          </button>
        </DialogButtons>
      </form>
    </Dialog>
  );
}
