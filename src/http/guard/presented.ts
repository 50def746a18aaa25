/** Where a request carries its token. */
const BEARER = /^Bearer +(\S+)$/i;

export function bearerToken(request: Request): string | undefined {
  return BEARER.exec(request.headers.get("authorization") ?? "")?.[1];
}

export function ticketIn(url: string): string | undefined {
  return URL.parse(url)?.searchParams.get("ticket") ?? undefined;
}

/** Takes `?token=` out of a URL, so that no later error can quote it. `written` is as the URL spells it. */
export function takeUrlToken(url: string): { url: string; token: string; written: string } | undefined {
  const start = url.indexOf("?");
  if (start === -1 || !url.includes("token=", start)) return undefined;
  const pairs = url.slice(start + 1).split("&");
  const { own: [pair] = [], others = [] } = Object.groupBy(pairs, (each) =>
    each.startsWith("token=") ? "own" : "others",
  );
  if (pair === undefined) return undefined;
  return {
    url: `${url.slice(0, start)}?${others.join("&")}`,
    // A token has no spaces, so a plus is itself.
    token: new URLSearchParams(pair.replaceAll("+", "%2B")).get("token") as string,
    written: pair.slice("token=".length),
  };
}

/** Whether some text repeats the request's token, as the header in which a proxy reports the URL does. */
export function repeatsToken(request: Request, text: string): boolean {
  const inUrl = takeUrlToken(request.url);
  const spellings = inUrl
    ? [inUrl.token, inUrl.written, encodeURIComponent(inUrl.token), encodeURIComponent(inUrl.written)]
    : [];
  return [bearerToken(request), ...spellings].some((token) => token && text.includes(token));
}
