/** Control records: keelmq's own state, as JSON bodies that state their version. */
import { FORMAT_VERSION, newerFormat } from "../directory.ts";
import { Draft } from "./encoder.ts";

export function encodeControl(content: object): string {
  return JSON.stringify({ v: FORMAT_VERSION, ...content });
}

export function controlDraft(content: object): Draft {
  return new Draft(encodeControl(content));
}

export function decodeControl<T>(body: Uint8Array, logOffset: number): T {
  const content = JSON.parse(new TextDecoder().decode(body));
  if (content.v > FORMAT_VERSION) throw newerFormat(`The record at log offset ${logOffset}`, content.v);
  return content;
}

/** The records on the store's own topic. */
export type StoreEvent =
  | { readonly type: "epoch"; readonly epoch: number; readonly tag: string; readonly retentionMs: number }
  | { readonly type: "trim"; readonly start: number };
