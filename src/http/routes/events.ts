import * as v from "valibot";
import { type EventPage, Follower } from "../../api/events.ts";
import { ENDPOINTS } from "../../api/operations.ts";
import { systemClock } from "../../runtime/clock.ts";
import { BrokerError } from "../../runtime/errors.ts";
import { type PeerBudget, Share } from "../../runtime/peer-budget.ts";
import { likelyBytesOf, takeRoom } from "../answer.ts";
import { Feed } from "../feed.ts";
import { problemOf, unexpected } from "../problem.ts";
import { route } from "../route.ts";

/** An empty page is sent as a heartbeat if nothing was sent for this long. */
const QUIET_MS = 5000;
const HEADERS = {
  "content-type": "text/event-stream",
  "cache-control": "no-store",
  "x-accel-buffering": "no",
};

const encoder = new TextEncoder();

export const EVENT_ROUTES = [
  route("events", {
    summary: "Follow a topic as server-sent events",
    query: v.strictObject({ from: v.optional(v.string()), tag: v.optional(v.string()) }),
    produces: "text/event-stream",
    response: v.instance(Uint8Array),
    headers: { "Last-Event-ID": "An event's id, to go on after it. It takes the place of from." },
    problems: [410],
    async handle({ mq, params, query, request, unread, hold }) {
      const ended = new AbortController();
      const { signal } = ended;
      const cursor = request.headers.get("last-event-id") || undefined;
      // A bad request fails here, before the stream begins, so that it can still get an error status.
      const follower = await Follower.start(mq, params.topic, { ...query, cursor, signal });
      if (request.method === "HEAD") return new Response(null, { headers: HEADERS });
      const stream = eventStream(follower, unread, ended);
      hold((callerGone) => {
        const over = new Promise((resolve) => signal.addEventListener("abort", resolve));
        if (callerGone.aborted) ended.abort();
        callerGone.addEventListener("abort", () => ended.abort());
        return over;
      });
      return new Response(stream, { headers: HEADERS });
    },
  }),
];

/** Nothing is read until the socket has taken what was read before. */
function eventStream(
  follower: Follower,
  unread: PeerBudget,
  ended: AbortController,
): ReadableStream<Uint8Array> {
  const { signal } = ended;
  const share = new Share();
  let feed: Feed;
  let isOpen = true;
  const abandon = (): void => {
    isOpen = false;
    ended.abort();
  };
  /** Loads the next page. If there is no room for it, gives its size, and leaves it to be read again. */
  const load = async (): Promise<number | undefined> => {
    const { cursor } = follower;
    // If room is reserved already, do not wait for events: other answers may need that room.
    const heartbeatAtMs = systemClock.elapsed() + (share.bytes > 0 ? 0 : QUIET_MS);
    let page: EventPage;
    do page = await follower.nextPage();
    while (page.events.length === 0 && systemClock.elapsed() < heartbeatAtMs);
    signal.throwIfAborted();
    const likelyBytes = likelyBytesOf(page.events.map((event) => event.message));
    const text = takeRoom(unread, share, likelyBytes) ? textOf(page) : undefined;
    if (text && takeRoom(unread, share, text.length)) return void feed.load(text);
    follower.rewind(cursor);
    return text?.length ?? likelyBytes;
  };
  return new ReadableStream<Uint8Array>(
    {
      start(controller) {
        feed = new Feed(unread, share, controller, abandon);
        controller.enqueue(textOf({ events: [], cursor: follower.cursor }));
        // A reader drops an event that was cut short, and resumes after the last whole one.
        signal.addEventListener("abort", () => {
          feed.drop();
          if (isOpen) controller.close();
        });
      },
      async pull(controller) {
        try {
          while (!feed.writeChunk()) {
            for (let wantedBytes = await load(); wantedBytes; wantedBytes = await load())
              await unread.wait(share, wantedBytes, signal);
          }
        } catch (error) {
          feed.drop();
          if (signal.aborted) return;
          const problem = problemOf(
            error instanceof BrokerError ? error : unexpected("GET", ENDPOINTS.events.path, error),
          );
          controller.enqueue(encoder.encode(`event: problem\ndata: ${JSON.stringify(problem)}\n\n`));
          ended.abort();
        }
      },
      cancel: abandon,
    },
    { highWaterMark: 0 },
  );
}

/**
 * JSON has no raw line break, so a message cannot forge a line of the stream. An empty page is sent as an id with
 * no data. A reader sees no event in that, but resumes from the id, so it serves as both opening and heartbeat.
 */
function textOf({ events, cursor }: EventPage): Uint8Array {
  const blocks = events.map((event) => `id: ${event.cursor}\ndata: ${JSON.stringify(event.message)}\n\n`);
  return encoder.encode(blocks.join("") || `: keelmq\nid: ${cursor}\n\n`);
}
