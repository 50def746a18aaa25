import type { JSX } from "preact";
import { BROKER_URL, useSession } from "../session.ts";
import { Empty } from "./layout.tsx";

function shellWord(text: string): string {
  return /^[\w:/.-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

function Curl({ options, path }: { options: string; path: string }): JSX.Element {
  const header = useSession().hasToken ? ' -H "Authorization: Bearer $KEELMQ_TOKEN"' : "";
  return <pre class="command">{`curl${header} ${options} ${shellWord(BROKER_URL + path)}`}</pre>;
}

export function FirstSend({ topic = "orders" }: { topic?: string }): JSX.Element {
  return (
    <Empty title="No messages yet">
      <p>Send the first from a terminal. A topic is made by its first message.</p>
      <Curl options="--data-binary 'hello'" path={`/v1/topics/${encodeURIComponent(topic)}/messages`} />
    </Empty>
  );
}

export function FirstReceive({ topic = "orders" }: { topic?: string | undefined }): JSX.Element {
  return (
    <Empty title="No groups yet">
      <p>A group shares a topic's messages among workers. Its first receive makes it.</p>
      <Curl options="-d '{}'" path={`/v1/topics/${encodeURIComponent(topic)}/groups/workers/receive`} />
    </Empty>
  );
}
