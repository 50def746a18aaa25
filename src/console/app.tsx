import type { JSX } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import { connect } from "../client/index.ts";
import { BROKER_URL, SessionContext } from "./session.ts";
import { Shell } from "./shell.tsx";
import { SignIn } from "./views/sign-in.tsx";

/** The key includes the URL, since several brokers can be mounted on one origin. */
const TOKEN_KEY = `keelmq token ${BROKER_URL}`;
const NOTICE_MS = 6000;

/** Holds the session: the client, its token, and whether the broker wants another. */
export function App(): JSX.Element {
  const [login, setLogin] = useState({ token: sessionStorage.getItem(TOKEN_KEY) ?? undefined });
  const [refused, setRefused] = useState<typeof login | undefined>(undefined);
  const [{ changes, notice }, setChange] = useState({ changes: 0, notice: "" });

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

  useEffect(() => {
    const timer = setTimeout(() => setChange((last) => ({ ...last, notice: "" })), NOTICE_MS);
    return () => clearTimeout(timer);
  }, [changes]);

  const signIn = (token: string | undefined): void => {
    if (token === undefined) sessionStorage.removeItem(TOKEN_KEY);
    else sessionStorage.setItem(TOKEN_KEY, token);
    setLogin({ token });
  };
  const changed = (text: string): void => setChange((last) => ({ changes: last.changes + 1, notice: text }));
  const hasToken = login.token !== undefined;

  if (refused === login) return <SignIn wasRefused={hasToken} onToken={signIn} />;
  return (
    <SessionContext.Provider value={{ mq, hasToken, changes, changed }}>
      <Shell onSignOut={() => signIn(undefined)} />
      <div class="notice" role="status">
        {notice}
      </div>
    </SessionContext.Provider>
  );
}
