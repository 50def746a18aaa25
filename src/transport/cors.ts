/** Answers for a page of an allowed origin. Credentials are never allowed: a token is no cookie. */
export async function answerAcrossOrigins(
  request: Request,
  origin: string,
  answer: () => Response | Promise<Response>,
): Promise<Response> {
  const isPreflight = request.method === "OPTIONS" && request.headers.has("access-control-request-method");
  const response = isPreflight ? preflight(request) : await answer();
  response.headers.set("access-control-allow-origin", origin);
  response.headers.set("access-control-expose-headers", "*");
  response.headers.append("vary", "Origin");
  return response;
}

function preflight(request: Request): Response {
  const headers = {
    "access-control-allow-methods": "GET, HEAD, POST, PUT, DELETE",
    // A send can keep any header, and `*` would not cover Authorization.
    "access-control-allow-headers": request.headers.get("access-control-request-headers") ?? "",
    "access-control-max-age": "600",
  };
  return new Response(null, { status: 204, headers });
}
