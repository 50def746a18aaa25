import type { JSX } from "preact";
import { useEffect } from "preact/hooks";
import { linkTo } from "../route.ts";

const NOTICE_MS = 6000;

export interface NoticeText {
  readonly text: string;
  readonly messageId: string | undefined;
}

/** What was just done. One that has a new message's id stays until it is dismissed, so that the id can be copied. */
export function Notice({ of, onDismiss }: { of: NoticeText | undefined; onDismiss(): void }): JSX.Element {
  const id = of?.messageId;
  useEffect(() => {
    const timer = id === undefined ? setTimeout(onDismiss, NOTICE_MS) : undefined;
    return () => clearTimeout(timer);
  }, [of]);
  const [before, after] = id === undefined ? [] : (of?.text.split(id) ?? []);
  return (
    <div class={id === undefined ? "notice passing" : "notice"} role="status">
      {id === undefined ? (
        of?.text
      ) : (
        <>
          <span>
            {before}
            <code class="id">{id}</code>
            {after}
          </span>
          <CopyButton text={id} />
          <a href={linkTo("find", { id })}>Open</a>
          <button type="button" class="link" onClick={onDismiss}>
            Dismiss
          </button>
        </>
      )}
    </div>
  );
}

/** Browsers give the clipboard only to pages on HTTPS or loopback. Elsewhere, one click selects an id. */
function CopyButton({ text }: { text: string }): JSX.Element | null {
  if (!isSecureContext) return null;
  return (
    <button type="button" class="link" onClick={() => navigator.clipboard.writeText(text)}>
      Copy id
    </button>
  );
}
