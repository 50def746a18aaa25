import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import { connect } from "../client/index.ts";
import { Notice, type NoticeText } from "./parts/notice.tsx";
import { BROKER_URL, SessionContext } from "./session.ts";
import { Shell } from "./shell.tsx";
import { SignIn } from "./views/sign-in.tsx";

/** The key includes the URL, since several brokers can be mounted on one origin. */
const TOKEN_KEY = `keelmq token ${BROKER_URL}`;

/** Holds the session: the client, its token, and whether the broker wants another. */
export function App(): JSX.Element {
  const [login, setLogin] = useState({ token: sessionStorage.getItem(TOKEN_KEY) ?? undefined });
  const [refused, setRefused] = useState<typeof login | undefined>(undefined);
  const [reloads, setReloads] = useState(0);
  const [notice, setNotice] = useState<NoticeText | undefined>(undefined);
  const [dialog, show] = useState<JSX.Element | undefined>(undefined);

  const mq = useMemo(
    () =>
      connect(BROKER_URL, {
        ...(login.token !== undefined && { token: login.token }),
        timeout: "15s",
        retryFor: 0,
        async fetch(url, init) {
          const response = await fetch(url, init);
          if (response.status === 401) setRefused(login);
          return response;
        },
      }),
    [login],
  );

  const signIn = (token: string | undefined): void => {
    if (token === undefined) sessionStorage.removeItem(TOKEN_KEY);
    else sessionStorage.setItem(TOKEN_KEY, token);
    setLogin({ token });
    show(undefined);
  };
  const reload = (): void => setReloads((count) => count + 1);
  const changed = (text: string, messageId?: string): void => {
    setNotice({ text, messageId });
    reload();
  };
  const hasToken = login.token !== undefined;

  if (refused === login) return <SignIn wasRefused={hasToken} onToken={signIn} />;
  return (
    <SessionContext.Provider value={{ mq, hasToken, reloads, reload, changed, show }}>
      <Shell onSignOut={() => signIn(undefined)} />
      {dialog}
      <Notice of={notice} onDismiss={() => setNotice(undefined)} />
    </SessionContext.Provider>
  );
}
