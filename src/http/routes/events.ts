import * as v from "valibot";
import { type EventPage, eventPages } from "../../client/events.ts";
import { systemClock } from "../../runtime/clock.ts";
import { BrokerError } from "../../runtime/errors.ts";
import { problemOf, unexpected } from "../problem.ts";
import { type Route, route } from "../route.ts";
import { topicParams } from "../schemas.ts";

const PATH = "/v1/topics/{topic}/events";
const HEARTBEAT_MS = 15_000;
const HEADERS = {
  "content-type": "text/event-stream",
  "cache-control": "no-store",
  "x-accel-buffering": "no",
};

const encoder = new TextEncoder();

export const EVENT_ROUTES: readonly Route[] = [
  route({
    method: "GET",
    path: PATH,
    summary: "Follow a topic as server-sent events",
    right: "consume",
    params: topicParams,
    query: v.strictObject({ from: v.optional(v.string()), tag: v.optional(v.string()) }),
    status: 200,
    produces: "text/event-stream",
    response: v.instance(Uint8Array),
    async handle({ mq, params, query, request, hold }) {
      const ended = new AbortController();
      const { signal } = ended;
      const cursor = request.headers.get("last-event-id") || undefined;
      const pages = eventPages(mq, params.topic, { ...query, cursor, signal });
      // Whatever is wrong with the request is found before the first page, while it can still be a status.
      const first: EventPage = (await pages.next()).value;
      if (request.method === "HEAD") return new Response(null, { headers: HEADERS });
      const stream = eventStream(first, pages, ended);
      hold((held) => {
        const over = new Promise((resolve) => signal.addEventListener("abort", resolve));
        if (held.aborted) ended.abort();
        held.addEventListener("abort", () => ended.abort());
        return over;
      });
      return new Response(stream, { headers: HEADERS });
    },
  }),
];

/** Nothing is read until the socket has taken what was read before. */
function eventStream(
  first: EventPage,
  pages: AsyncGenerator<EventPage>,
  ended: AbortController,
): ReadableStream<Uint8Array> {
  let isCancelled = false;
  return new ReadableStream<Uint8Array>(
    {
      start(controller) {
        controller.enqueue(textOf(first));
        ended.signal.addEventListener("abort", () => isCancelled || controller.close());
      },
      async pull(controller) {
        const heartbeatAtMs = systemClock.elapsed() + HEARTBEAT_MS;
        try {
          let page: EventPage;
          do page = (await pages.next()).value;
          while (page.events.length === 0 && systemClock.elapsed() < heartbeatAtMs);
          if (!ended.signal.aborted) controller.enqueue(textOf(page));
        } catch (error) {
          if (ended.signal.aborted) return;
          const problem = problemOf(error instanceof BrokerError ? error : unexpected("GET", PATH, error));
          controller.enqueue(encoder.encode(`event: problem\ndata: ${JSON.stringify(problem)}\n\n`));
          ended.abort();
        }
      },
      cancel() {
        isCancelled = true;
        ended.abort();
      },
    },
    { highWaterMark: 0 },
  );
}

/**
 * JSON has no raw line break, so no text of a user's can start a line. An id with no data is no event, and yet
 * moves the place that a reader resumes from: that is the first thing sent, and the heartbeat.
 */
function textOf({ events, cursor }: EventPage): Uint8Array {
  const blocks = events.map((event) => `id: ${event.cursor}\ndata: ${JSON.stringify(event.message)}\n\n`);
  return encoder.encode(blocks.join("") || `: keelmq\nid: ${cursor}\n\n`);
}
