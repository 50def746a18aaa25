/** Writes a settlement as a request. Its results and progress are checked as the broker would, and written only once. */
import { fixJobJson, type JobJson } from "../api/job-json.ts";
import { jsonIn } from "../api/settlements.ts";
import type { Settlement } from "../api/types.ts";
import { optionsJson } from "./requests.ts";

/** Takes each result and progress as it is now. The settlement's lists must be arrays. */
export function withFixedJson(settlement: Settlement): Settlement {
  const { ack, extend } = settlement;
  return {
    ...settlement,
    ...(ack && { ack: ack.map((entry) => fixed(entry, "result")) }),
    ...(extend && { extend: extend.map((entry) => fixed(entry, "progress")) }),
  };
}

function fixed<Entry>(entry: Entry, member: "result" | "progress"): Entry {
  const value = (entry as Record<string, unknown> | null | undefined)?.[member];
  return value === undefined ? entry : { ...entry, [member]: fixJobJson(member, value) };
}

export function settlementJson(settlement: Settlement): string {
  if (!settlement.ack?.some(jsonIn) && !settlement.extend?.some(jsonIn)) return optionsJson(settlement);
  const lists = Object.entries(settlement).map(
    ([verb, entries = []]) => `"${verb}":[${Array.from(entries, entryJson).join(",")}]`,
  );
  return `{${lists.join(",")}}`;
}

function entryJson(entry: unknown): string {
  const json = jsonIn(entry);
  if (!json) return optionsJson(entry ?? null);
  const members = entry as { receipt?: unknown; result?: JobJson };
  const name = members.result === json ? "result" : "progress";
  // The usual entry is spared the replacer, which is slow.
  if (typeof members.receipt === "string" && Object.keys(members).length === 2)
    return `{"receipt":${JSON.stringify(members.receipt)},"${name}":${json.text}}`;
  const others = optionsJson({ ...members, [name]: undefined }).slice(1, -1);
  return `{${others}${others && ","}"${name}":${json.text}}`;
}
