/** Where the user is, kept in the URL's fragment as `#/view?name=value`, so that links and Back work. */
import { useEffect, useState } from "preact/hooks";

export type Params = Readonly<Record<string, string | undefined>>;

export interface Route {
  readonly view: string;
  readonly params: Params;
}

export function linkTo(view: string, params: Record<string, string> = {}): string {
  const query = String(new URLSearchParams(params));
  return `#/${view}${query && `?${query}`}`;
}

export function useRoute(): Route {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const follow = (): void => setHash(location.hash);
    follow();
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  const [, view = "", query] = /^#\/([^?]*)(.*)$/s.exec(hash) ?? [];
  return { view, params: Object.fromEntries(new URLSearchParams(query)) };
}
