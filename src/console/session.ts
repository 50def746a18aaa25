import { createContext, type JSX } from "preact";
import { useContext } from "preact/hooks";
import type { Keelmq } from "../client/index.ts";

/** The page is served at the API's root, wherever that is mounted. */
export const BROKER_URL: string = location.origin + location.pathname.replace(/\/$/, "");

export interface Session {
  readonly mq: Keelmq;
  readonly hasToken: boolean;
  /** What is shown loads again whenever this rises. */
  readonly reloads: number;
  reload(): void;
  /** Tells the user what was just done, and reloads. `messageId` is a part of `text` that they may want to keep. */
  changed(text: string, messageId?: string): void;
  /** A dialog lives outside the view that opened it, so that nothing changes or removes it while it is open. */
  show(dialog: JSX.Element | undefined): void;
}

export const SessionContext = createContext<Session | undefined>(undefined);

export function useSession(): Session {
  return useContext(SessionContext) as Session;
}
