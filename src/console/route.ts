/** Where the user is, kept in the URL's fragment as `#/view?name=value`, so that links and Back work. */
import { useEffect, useState } from "preact/hooks";
import { useSession } from "./session.ts";

export type Params = Readonly<Record<string, string | undefined>>;

export interface Route {
  readonly view: string;
  readonly params: Params;
}

export function linkTo(view: string, params: Params = {}): string {
  const given = Object.entries(params).filter((entry): entry is [string, string] => entry[1] !== undefined);
  const query = String(new URLSearchParams(given));
  return `#/${view}${query && `?${query}`}`;
}

function routeOf(hash: string): Route {
  const [, view = "", query] = /^#\/([^?]*)(.*)$/s.exec(hash) ?? [];
  return { view, params: Object.fromEntries(new URLSearchParams(query)) };
}

export function useRoute(): Route {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const follow = (): void => setHash(location.hash);
    follow();
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  return routeOf(hash);
}

/** Changes a detail of the view that is shown, such as its open message. Back passes over such changes. */
export function amendRoute(changes: Params): void {
  const { view, params } = routeOf(location.hash);
  location.replace(linkTo(view, { ...params, ...changes }));
}

/** For a form that asks the broker a question. The same question is asked again, since its answer may have changed. */
export function useAsk(): (view: string, params: Params) => void {
  const { reload } = useSession();
  return (view, params) => {
    location.assign(linkTo(view, params));
    reload();
  };
}
