import type { JSX } from "preact";
import { fromNow } from "../format.ts";
import { useAction } from "../loading.ts";
import { useSession } from "../session.ts";
import { FormDialog } from "./dialogs.tsx";
import { durationIn, type Form, type Values } from "./forms.tsx";

export function SendDialog({ topic }: { topic: string | undefined }): JSX.Element {
  const { changed, show } = useSession();
  const action = useAction();
  const form: Form = {
    topic: { label: "Topic", initial: topic, placeholder: "orders", required: true, isWide: true },
    body: { label: "Body", type: "lines", placeholder: '{"total": 42}', isWide: true },
    keys: { label: "Keys", placeholder: "a-17, b-42" },
    tag: { label: "Tag" },
    orderKey: { label: "Order key" },
    delay: { label: "Delay", placeholder: "30s, 5m, 2h" },
  };
  const send = ({ topic: name = "", body = "", keys, delay, ...others }: Values): Promise<void> =>
    action.run(async (mq) => {
      const sent = await mq.send(name.trim(), body, {
        ...others,
        keys: keys?.match(/[^\s,]+/g) ?? undefined,
        delay: delay && durationIn("delay", delay),
      });
      changed(`Sent ${sent.id} to ${sent.topic}${sent.dueAt ? `, due ${fromNow(sent.dueAt)}` : ""}`, sent.id);
      show(undefined);
    });
  return (
    <FormDialog
      title="Send a message"
      form={form}
      isChanging={action.isBusy}
      error={action.error}
      onSubmit={send}
      buttons={
        <button type="submit" class="primary" aria-disabled={action.isBusy}>
          Send
        </button>
      }
    />
  );
}
