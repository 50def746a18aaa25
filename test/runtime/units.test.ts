import assert from "node:assert/strict";
import { test } from "node:test";
import {
  formatSize,
  parseDuration,
  parseSize,
  parseTime,
  portableDuration,
  splitRate,
} from "../../src/runtime/units.ts";
import { warningsOf } from "../support/warnings.ts";

function check(parse, read, refused) {
  for (const [value, expected] of read) assert.equal(parse(value, "it"), expected, String(value));
  for (const value of [...refused, "", " ", -1, "-1", Number.NaN, Infinity, null, undefined, true, {}, [1]]) {
    const error = { code: "invalid_request", message: /^limit is .*; write it like / };
    assert.throws(() => parse(value, "limit"), error, String(value));
  }
}

test("durations", () => {
  const read = Object.entries({
    "250ms": 250,
    "30s": 30e3,
    "5m": 3e5,
    "72h": 2592e5,
    "7d": 6048e5,
    " 1.5 S\r\n": 1500,
    "1h30m": 54e5,
    "1D 2h 0.5s": 93600500,
    "2w": 12096e5,
    "1y": 31536e6,
    12: 12,
  });
  check(
    parseDuration,
    [...read, [0, 0]],
    ["5 minutes", "1h30", "1m30m", "30m1h", "1h-5m", "6mo", "s", "1e3", "5constructor", `${"9".repeat(20)}d`],
  );
});

test("sizes", () => {
  const read = Object.entries({
    "64KiB": 65536,
    "1gib": 2 ** 30,
    "0.5 MiB": 2 ** 19,
    "2TiB": 2 ** 41,
    "7B": 7,
  });
  // MB could mean either 10^6 or 2^20.
  check(parseSize, [...read, [4096, 4096]], ["1MB", "1k", "0x10", "1,024", 2 ** 53]);
});

test("times", () => {
  const nine = 1896080400000;
  const same = [
    "2030-01-31T09:00:00Z",
    "2030-01-31 09:00z",
    "2030-01-31T10:00:00+01:00",
    "2030-01-31T04:00:00-0500",
    "2030-01-31T09:00:00.000900Z",
    String(nine),
    nine,
    new Date(nine),
  ];
  const refused = [
    "2030-01-31T09:00:00",
    "2030-02-30",
    "2030-13-01",
    "2030-01-31T25:00Z",
    "31/01/2030",
    "1969-12-31",
    new Date(Number.NaN),
    1e15,
  ];
  check(parseTime, [...same.map((value) => [value, nine]), ["2030-01-31", nine - 9 * 3600e3]], refused);
});

test("a time in seconds is refused with its cause, and a small one that is meant is not", () => {
  const message = /^at is 1798300000(\.5)?, which looks like seconds.*1970-01-21.*write 2026-12-26T/;
  for (const value of [1798300000, "1798300000", "1798300000.5", new Date(1798300000)])
    assert.throws(() => parseTime(value, "at"), { code: "invalid_request", message });
  assert.deepEqual(
    [0, "1", "1971-01-01"].map((value) => parseTime(value, "at")),
    [0, 1, 31536e6],
  );
});

test("an M that may mean months is minutes, and is warned of once", async () => {
  const warnings = await warningsOf(() => {
    for (const value of ["6m", "1H30M", "5MS", "6M", "6M"]) parseDuration(value, "age");
    assert.equal(parseDuration("6M", "age"), 36e4);
  });
  assert.deepEqual(warnings, ['The M of the duration "6M" means minutes; for months, give days, as in 180d']);
});

test("a duration is rewritten only if an older broker could not read it", () => {
  const written = ["1h30m", "2w", "1y", "1s1ms", "13h", 5, "soon"].map((value) =>
    portableDuration(value, "it"),
  );
  assert.deepEqual(written, ["90m", "14d", "365d", "1001ms", "13h", 5, "soon"]);
});

test("sizes are shown in the largest unit that fits", () => {
  const shown = [0, 1023, 1024, 1536, 2 ** 30, 2 ** 50].map((bytes) => formatSize(bytes));
  assert.deepEqual(shown, ["0 B", "1023 B", "1 KiB", "1.5 KiB", "1 GiB", "1024 TiB"]);
});

test("a rate is split into a count and a duration, however it is spelled", () => {
  for (const [text, max, per] of [
    ["10/1s", 10, "1s"],
    ["10/s", 10, "1s"],
    ["600 / 5m", 600, "5m"],
    ["5/min", 5, "1m"],
    ["5/2Minutes", 5, "2m"],
    ["3 per hour", 3, "1h"],
    ["1/250ms", 1, "250ms"],
  ])
    assert.deepEqual(splitRate(text), { max, per }, text);
  for (const text of ["", "fast", "10", "10/", "10/1", "/s", "1.5/s"])
    assert.equal(splitRate(text), undefined, text);
});
