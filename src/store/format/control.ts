/** Control records: keelmq's own state, as JSON bodies that state their version. */
import type { CatalogChange } from "../archive/catalog.ts";
import { Draft } from "./encoder.ts";
import { FIRST_FORMAT, NEWEST_FORMAT, newerFormat } from "./version.ts";

/** `version` is the first format that has all of the content. The store must have risen to it. */
export function encodeControl(content: object, version: number = FIRST_FORMAT): string {
  return JSON.stringify({ v: version, ...content });
}

export function controlDraft(content: object, version?: number): Draft {
  return new Draft(encodeControl(content, version));
}

export function decodeControl<T>(body: Uint8Array, logOffset: number): T & { readonly v: number } {
  const content = JSON.parse(new TextDecoder().decode(body));
  if (content.v > NEWEST_FORMAT) throw newerFormat(`The record at log offset ${logOffset}`, content.v);
  return content;
}

/** The records on the store's own topic. */
export type StoreEvent =
  | { readonly type: "epoch"; readonly epoch: number; readonly tag: string; readonly retentionMs: number }
  | ({ readonly type: "trim"; readonly start: number } & CatalogChange)
  | ({ readonly type: "archive" } & CatalogChange)
  | { readonly type: "format" };
