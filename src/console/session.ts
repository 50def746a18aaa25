import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Keelmq } from "../client/index.ts";

/** The page is served at the API's root, wherever that is mounted. */
export const BROKER_URL: string = location.origin + location.pathname.replace(/\/$/, "");

export interface Session {
  readonly mq: Keelmq;
  readonly hasToken: boolean;
  /** Counts the changes made from this page. What is shown loads again after each. */
  readonly changes: number;
  /** Tells the user what was just done. */
  changed(notice: string): void;
}

export const SessionContext = createContext<Session | undefined>(undefined);

export function useSession(): Session {
  return useContext(SessionContext) as Session;
}
