/** JSON a slice at a time, for a document that may be too long for one string, or for one turn of the event loop. */
import { nextTurn } from "../../runtime/clock.ts";

const [QUOTE, BACKSLASH, COMMA, OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from('"\\,[]{}');

type Container = unknown[] | Record<string, unknown>;

function isObject(value: unknown): value is object {
  return typeof value === "object" && value !== null;
}

/**
 * The text that `JSON.stringify` gives for plain data, in pieces. Any iterable counts as a list.
 * A list within a list is a row, and comes as one piece.
 */
function* piecesOf(value: object): Generator<string> {
  let separator = "";
  if (Symbol.iterator in value) {
    yield "[";
    for (const member of value as Iterable<unknown>) {
      if (isObject(member) && !Array.isArray(member)) {
        yield separator;
        yield* piecesOf(member);
      } else yield separator + JSON.stringify(member ?? null);
      separator = ",";
    }
    yield "]";
    return;
  }
  yield "{";
  for (const [key, member] of Object.entries(value)) {
    if (member === undefined) continue;
    yield `${separator}${JSON.stringify(key)}:`;
    yield* isObject(member) ? piecesOf(member) : [JSON.stringify(member)];
    separator = ",";
  }
  yield "}";
}

/** Every slice but the last has `sliceBytes`. The document must not change until this resolves. */
export async function stringifyInSlices(document: object, sliceBytes: number): Promise<Buffer[]> {
  const slices: Buffer[] = [];
  let rest = Buffer.alloc(0);
  let text = "";
  const cut = (): void => {
    rest = Buffer.concat([rest, Buffer.from(text)]);
    text = "";
    for (; rest.length > sliceBytes; rest = rest.subarray(sliceBytes))
      slices.push(rest.subarray(0, sliceBytes));
  };
  for (const piece of piecesOf(document)) {
    text += piece;
    if (text.length < sliceBytes) continue;
    cut();
    await nextTurn();
  }
  cut();
  return [...slices, rest];
}

/** Parses an object or a list that has no space between its tokens, as `JSON.stringify` writes it. */
export async function parseInSlices(bytes: Buffer, sliceBytes: number): Promise<unknown> {
  if (bytes.length <= sliceBytes) return JSON.parse(bytes.toString());
  return (await parseContainer(bytes, 0, sliceBytes)).container;
}

/** Small members are parsed together, and a large one is taken apart in the same way as its container. */
async function parseContainer(
  bytes: Buffer,
  start: number,
  sliceBytes: number,
): Promise<{ container: Container; end: number }> {
  const container: Container = bytes[start] === OPEN_LIST ? [] : {};
  for (let from = start + 1; ; await nextTurn()) {
    const { to, large } = scanMembers(bytes, from, sliceBytes);
    const text = bytes.toString("utf8", from, to);
    if (Array.isArray(container)) for (const member of JSON.parse(`[${text}]`)) container.push(member);
    else Object.assign(container, JSON.parse(`{${text}}`));
    let next = to;
    if (large) {
      const member = await parseContainer(bytes, large.valueAt, sliceBytes);
      if (Array.isArray(container)) container.push(member.container);
      else container[JSON.parse(bytes.toString("utf8", large.keyAt, large.valueAt - 1))] = member.container;
      next = member.end;
    }
    if (bytes[next] === CLOSE_LIST || bytes[next] === CLOSE_OBJECT) return { container, end: next + 1 };
    from = next + 1;
  }
}

/** Finds the end of about a slice of whole members, and the large one that follows if that is what ends them. */
function scanMembers(
  bytes: Buffer,
  from: number,
  sliceBytes: number,
): { to: number; large?: { keyAt: number; valueAt: number } } {
  let [depth, keyAt, valueAt] = [0, from, from];
  for (let at = from; at < bytes.length; at++) {
    const byte = bytes[at];
    if (byte === QUOTE) {
      for (at++; at < bytes.length && bytes[at] !== QUOTE; at++) if (bytes[at] === BACKSLASH) at++;
    } else if (byte === OPEN_LIST || byte === OPEN_OBJECT) {
      if (depth++ === 0) valueAt = at;
    } else if (byte === CLOSE_LIST || byte === CLOSE_OBJECT) {
      if (depth-- === 0) return { to: at };
    } else if (byte === COMMA && depth === 0) {
      if (at - from >= sliceBytes) return { to: at };
      keyAt = at + 1;
    } else if (byte === COMMA && at - valueAt >= sliceBytes)
      return { to: Math.max(from, keyAt - 1), large: { keyAt, valueAt } };
  }
  throw new SyntaxError(`The JSON is cut short after ${bytes.length} bytes`);
}
