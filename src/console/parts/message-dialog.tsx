/** The message that the URL's `message` names, over whatever view is shown. */
import type { JSX } from "preact";
import type { Message } from "../../client/index.ts";
import { startOf } from "../body-text.ts";
import { useLoaded } from "../loading.ts";
import { amendRoute, linkTo, type Params } from "../route.ts";
import { Dialog } from "./dialogs.tsx";
import { Answer } from "./layout.tsx";
import { type Failure, MessageDetails } from "./message.tsx";

const PREVIEW_BYTES = 200;

interface Opened {
  readonly message: Message;
  readonly failure?: Failure | undefined;
}

/** The row that was last pressed. Its message is shown as it was listed, even if it has expired since. */
let pressed: Opened | undefined;

export function Preview(opened: Opened): JSX.Element {
  const open = (): void => {
    pressed = opened;
    amendRoute({ message: opened.message.id });
  };
  return (
    <button type="button" class="link preview" onClick={open}>
      {startOf(opened.message.body, PREVIEW_BYTES).trim() || "(blank)"}
    </button>
  );
}

export function MessageDialog({ id, params: { topic, group } }: { id: string; params: Params }): JSX.Element {
  const opened = useLoaded<Opened>(
    async (mq) => {
      const listed = pressed;
      pressed = undefined;
      if (listed?.message.id === id) return listed;
      const message = await mq.get(id);
      const job = topic !== undefined && group !== undefined ? await mq.job(topic, group, id) : undefined;
      return { message, failure: job && { attempts: job.attempt, lastError: job.lastError } };
    },
    [id],
  );
  const close = (): void => amendRoute({ message: undefined });
  return (
    <Dialog title="Message" onClose={close}>
      <button type="button" class="close" onClick={close}>
        Close
      </button>
      <Answer of={opened}>
        {({ message, failure }) => (
          <>
            <a href={linkTo("find", { id })}>What became of it</a>
            <MessageDetails message={message} failure={failure} />
          </>
        )}
      </Answer>
    </Dialog>
  );
}
