/** One message in full. */
import type { JSX } from "preact";
import { labelledFields } from "../../api/message-fields.ts";
import type { Message } from "../../client/index.ts";
import { formatSize } from "../../runtime/units.ts";
import { fileNameOf, indented, startOf } from "../body-text.ts";
import { legible, moment, whole } from "../format.ts";
import { eraseOne } from "../proposals/topic.ts";
import { linkTo } from "../route.ts";
import { Propose } from "./confirm.tsx";
import { type Fact, Facts } from "./layout.tsx";

const SHOWN_BYTES = 64 * 1024;
/** A browser may read the file only once the user has said where to save it. */
const DOWNLOAD_MS = 60_000;

/** What a group knows of a message that has failed. */
export interface Failure {
  readonly attempts?: number | undefined;
  readonly lastError?: string | undefined;
  readonly deadAt?: number | undefined;
}

function download(message: Message): void {
  const href = URL.createObjectURL(new Blob([message.body.slice()], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: fileNameOf(message) }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
}

export function MessageDetails({
  message,
  failure = {},
}: {
  message: Message;
  failure?: Failure | undefined;
}): JSX.Element {
  const { id, topic, queue, offset, keys, body } = message;
  const properties = Object.entries(message.properties);
  const idText = <code class="id">{legible(id)}</code>;
  const topicLink = <a href={linkTo("topics", { topic })}>{topic}</a>;
  const facts: Fact[] = [
    ["Id", idText],
    ["Topic", topicLink],
    ["Place", `Queue ${queue}, ${offset < 0 ? "once it is due" : `offset ${whole(offset)}`}`],
    ["Stored", moment(message.storedAt)],
    ["Due", moment(message.dueAt)],
    ["Died", moment(failure.deadAt)],
    ["Attempts", failure.attempts],
    ["Keys", keys.join(" ") || undefined],
    ...labelledFields(message),
  ];
  return (
    <div class="message">
      {failure.lastError !== undefined && <pre class="problem">{legible(failure.lastError)}</pre>}
      <Facts of={facts} />
      {properties.length > 0 && <h3>Properties</h3>}
      {properties.length > 0 && <Facts of={properties} />}
      <div class="actions">
        <button type="button" onClick={() => download(message)}>
          Download
        </button>
        <Propose to={eraseOne(message)}>Erase</Propose>
      </div>
      <h3>
        Body · {formatSize(body.length)}
        {body.length > SHOWN_BYTES && `, of which the first ${formatSize(SHOWN_BYTES)} are shown`}
      </h3>
      <pre class="body">{startOf(body, SHOWN_BYTES, indented)}</pre>
    </div>
  );
}
