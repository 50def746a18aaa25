/** One message, in a row or in full. */

import type { JSX } from "preact";
import { labelledFields } from "../../api/message-fields.ts";
import type { DeadLetter, Message } from "../../client/index.ts";
import { formatSize } from "../../runtime/units.ts";
import { fromNow, legible, localTime, whole } from "../format.ts";
import { linkTo } from "../route.ts";
import { type Closable, Dialog } from "./forms.tsx";
import { type Fact, Facts } from "./layout.tsx";

const PREVIEW_BYTES = 200;
const SHOWN_BYTES = 64 * 1024;

/** The start of a body, as text if that is UTF-8, else in hexadecimal. */
function startOf(body: Uint8Array, bytes: number): string {
  const start = body.subarray(0, bytes);
  try {
    // As a stream, a character cut in two at the end is no error.
    return legible(new TextDecoder("utf-8", { fatal: true }).decode(start, { stream: body.length > bytes }));
  } catch {
    return Array.from(start, (byte) => byte.toString(16).padStart(2, "0")).join(" ");
  }
}

export function Preview({ message, onOpen }: { message: Message; onOpen(): void }): JSX.Element {
  return (
    <button type="button" class="link preview" onClick={onOpen}>
      {startOf(message.body, PREVIEW_BYTES).trim() || "(blank)"}
    </button>
  );
}

function download({ id, body }: Message): void {
  const href = URL.createObjectURL(new Blob([body.slice()], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: id }).click();
  URL.revokeObjectURL(href);
}

function moment(timeMs: number | undefined): string | undefined {
  return timeMs === undefined ? undefined : `${localTime(timeMs)} (${fromNow(timeMs)})`;
}

export function MessageDetails({
  message,
}: {
  message: Message & Partial<Omit<DeadLetter, "toJSON">>;
}): JSX.Element {
  const { id, topic, queue, offset, keys, body, lastError } = message;
  const properties = Object.entries(message.properties);
  const topicLink = <a href={linkTo("topics", { topic })}>{topic}</a>;
  const facts: Fact[] = [
    ["Id", id],
    ["Topic", topicLink],
    ["Place", `Queue ${queue}, ${offset < 0 ? "once it is due" : `offset ${whole(offset)}`}`],
    ["Stored", moment(message.storedAt)],
    ["Due", moment(message.dueAt)],
    ["Died", moment(message.deadAt)],
    ["Attempts", message.attempts],
    ["Keys", keys.join(" ") || undefined],
    ...labelledFields(message),
  ];
  return (
    <div class="message">
      {lastError !== undefined && <pre class="problem">{legible(lastError)}</pre>}
      <Facts of={facts} />
      {properties.length > 0 && <h3>Properties</h3>}
      {properties.length > 0 && <Facts of={properties} />}
      <h3>
        Body · {formatSize(body.length)}
        {body.length > SHOWN_BYTES && `, of which the first ${formatSize(SHOWN_BYTES)} are shown`}
        <button type="button" class="link" onClick={() => download(message)}>
          Download
        </button>
      </h3>
      <pre class="body">{startOf(body, SHOWN_BYTES)}</pre>
    </div>
  );
}

export function MessageDialog({ message, onClose }: Closable & { message: Message }): JSX.Element {
  return (
    <Dialog title="Message" onClose={onClose}>
      <button type="button" class="close" onClick={onClose}>
        Close
      </button>
      <MessageDetails message={message} />
    </Dialog>
  );
}
