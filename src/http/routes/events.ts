import * as v from "valibot";
import { invalid } from "../../api/arguments.ts";
import { type EventPage, Follower } from "../../api/events.ts";
import { checkName } from "../../api/names.ts";
import { ENDPOINTS } from "../../api/operations.ts";
import { systemClock } from "../../runtime/clock.ts";
import { BrokerError, quote } from "../../runtime/errors.ts";
import { type PeerBudget, Share } from "../../runtime/peer-budget.ts";
import { type Duration, parseDuration } from "../../runtime/units.ts";
import { Feed } from "../../transport/feed.ts";
import { likelyBytesOf, takeRoom } from "../answer.ts";
import { isEventSource, problemEvent, STREAM_HEADERS } from "../event-source.ts";
import { jsonBody } from "../json-body.ts";
import { unexpected } from "../problem.ts";
import { route } from "../route.ts";
import { textOrNumber, whole } from "../schemas.ts";

/** An empty page is sent as a heartbeat if nothing was sent for this long. */
const QUIET_MS = 5000;
const LONGEST_TICKET_MS = 24 * 3_600_000;

const encoder = new TextEncoder();

export const EVENT_ROUTES = [
  route("events", {
    summary: "Follow a topic as server-sent events",
    query: v.strictObject(v.entriesFromList(["from", "tag", "cursor", "ticket"], v.optional(v.string()))),
    produces: "text/event-stream",
    response: v.instance(Uint8Array),
    headers: { "Last-Event-ID": "An event's id, to go on after it. It takes the place of from and cursor." },
    problems: [410],
    async handle({
      mq,
      params,
      query: { ticket: _checkedByGuard, ...query },
      request,
      identity,
      unread,
      runLong,
    }) {
      const ended = new AbortController();
      const { signal } = ended;
      const cursor = request.headers.get("last-event-id") || query.cursor || undefined;
      // A bad request fails here, before the stream begins, so that it can still get an error status.
      const follower = await Follower.start(mq, params.topic, { ...query, cursor, signal });
      if (request.method === "HEAD") return new Response(null, { headers: STREAM_HEADERS });
      const stream = eventStream(follower, unread, ended, isEventSource(request));
      const { expiresAtMs } = identity;
      if (expiresAtMs !== undefined) {
        const cancel = systemClock.after(expiresAtMs - systemClock.now(), () => ended.abort(), true);
        signal.addEventListener("abort", cancel);
      }
      runLong((callerGone) => {
        const over = new Promise((resolve) => signal.addEventListener("abort", resolve));
        if (callerGone.aborted) ended.abort(callerGone.reason);
        callerGone.addEventListener("abort", () => ended.abort(callerGone.reason));
        return over;
      });
      return new Response(stream, { headers: STREAM_HEADERS });
    },
  }),
  route("eventsTicket", {
    summary: "Make a ticket, with which a browser's EventSource can follow a topic for a time",
    body: jsonBody(v.optional(v.strictObject({ ttl: v.optional(textOrNumber) }), {})),
    response: v.object({ ticket: v.string(), expiresAt: whole }),
    async handle({ params: { topic }, body, identity }) {
      checkName("topic", topic);
      const expiresAt = systemClock.now() + checkTtl(body.ttl ?? "10m");
      // A broker with no tokens checks no ticket. It gives one all the same, so that a page needs no second way.
      return { ticket: identity.key?.tickets.sign(topic, expiresAt) ?? "none", expiresAt };
    },
  }),
];

function checkTtl(ttl: Duration): number {
  const ttlMs = Math.ceil(parseDuration(ttl, "ttl"));
  if (ttlMs > 0 && ttlMs <= LONGEST_TICKET_MS) return ttlMs;
  throw invalid(`ttl is ${quote(ttl)}`, "give from 1ms to 24h");
}

/** Nothing is read until the socket has taken what was read before. */
function eventStream(
  follower: Follower,
  unread: PeerBudget,
  ended: AbortController,
  namesPositions: boolean,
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
    const text = takeRoom(unread, share, likelyBytes) ? textOf(page, namesPositions) : undefined;
    if (text && takeRoom(unread, share, text.length)) return void feed.load(text);
    follower.rewind(cursor);
    return text?.length ?? likelyBytes;
  };
  return new ReadableStream<Uint8Array>(
    {
      start(controller) {
        feed = new Feed(unread, share, controller, abandon);
        controller.enqueue(textOf({ events: [], cursor: follower.cursor }, namesPositions));
        // A reader drops an event that was cut short, and resumes after the last whole one.
        signal.addEventListener("abort", () => {
          // In the middle of a page, the problem would run into half an event.
          if (isOpen && feed.isEmpty && signal.reason instanceof BrokerError)
            controller.enqueue(encoder.encode(problemEvent(signal.reason)));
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
          const failure =
            error instanceof BrokerError ? error : unexpected("GET", ENDPOINTS.events.path, error);
          controller.enqueue(encoder.encode(problemEvent(failure)));
          ended.abort();
        }
      },
      cancel: abandon,
    },
    { highWaterMark: 0 },
  );
}

/**
 * JSON has no raw line break, so a message cannot forge a line of the stream. An empty page is sent as an id to
 * resume from, which serves as both opening and heartbeat. Some EventSources ignore an id that has no data, so they
 * get it in an event named `position`, which `onmessage` does not see. Other readers may take all data for messages.
 */
function textOf({ events, cursor }: EventPage, namesPositions: boolean): Uint8Array {
  const position = namesPositions ? "event: position\ndata: {}\n" : "";
  const blocks = events.map((event) => `id: ${event.cursor}\ndata: ${JSON.stringify(event.message)}\n\n`);
  return encoder.encode(blocks.join("") || `: keelmq\nid: ${cursor}\n${position}\n`);
}
