import assert from "node:assert/strict";

/** Each series, as it is written, with its value. */
export function seriesIn(text) {
  const lines = text.split("\n").filter((line) => /^[^#]/.test(line));
  return new Map(lines.map((line) => [line.replace(/ \S+$/, ""), Number(line.split(" ").at(-1))]));
}

export async function seriesOf({ url }) {
  const response = await fetch(`${url}/metrics`);
  assert.equal(response.headers.get("content-type"), "text/plain; version=0.0.4; charset=utf-8");
  return seriesIn(await response.text());
}
