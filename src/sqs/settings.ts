import * as v from "valibot";
import { BrokerError, quote } from "../runtime/errors.ts";
import { duration, filled, type Parsed, type SettingTable, wholeNumber } from "../runtime/settings.ts";
import type { Duration } from "../runtime/units.ts";

/** Clients split a queue's URL at its slashes, so it can have no path but the account and the name. */
const publicAddress = v.pipe(
  v.string("it must be a string"),
  v.check(
    (text) => /^https?:\/\/[^/?#@\s]+\/?$/i.test(text) && URL.canParse(text),
    ({ input }) => `it is ${quote(input)}; write it like https://sqs.example.com:9324, with no path`,
  ),
  v.transform((text) => new URL(text).origin),
);

export const SQS_SETTINGS = {
  sqsPort: {
    schema: wholeNumber(0, 65535),
    placeholder: "PORT",
    help: "answer Amazon SQS's clients on this port; 0 picks a free one",
  },
  sqsKeys: {
    schema: filled,
    placeholder: "FILE",
    help: "a file of access keys, each line being ACCESS_KEY_ID SECRET [rights] [topics] [name=NAME]",
  },
  sqsUrl: {
    schema: publicAddress,
    placeholder: "URL",
    help: "what queue URLs start with, if not the address that a client reached",
  },
  sqsCooldown: {
    schema: duration(),
    placeholder: "DURATION",
    default: "60s",
    help: "how long a second purge of a queue, and the name of a deleted one, are refused; 0 turns that off",
  },
} as const satisfies SettingTable;

export type SqsSettings = Parsed<typeof SQS_SETTINGS>;

/** They need `port`, since SQS's clients are served beside HTTP, with its host and certificate. */
export interface SqsOptions {
  /** Answer Amazon SQS's clients on this port. With 0, the system picks a free one. */
  readonly sqsPort?: number | undefined;
  /** A file of access keys, each line being `ACCESS_KEY_ID SECRET [rights] [topics] [name=NAME]`. */
  readonly sqsKeys?: string | undefined;
  /** What queue URLs start with, such as `https://sqs.example.com`, if not the address that a client reached. */
  readonly sqsUrl?: string | undefined;
  /** How long a second purge of a queue, and the name of a deleted one, are refused: 60 s. 0 turns that off. */
  readonly sqsCooldown?: Duration | undefined;
}

export function wantsSqs<Settings extends SqsSettings>(
  settings: Settings,
): settings is Settings & { readonly sqsPort: number } {
  const { sqsPort, sqsKeys, sqsUrl } = settings;
  if (sqsPort !== undefined) return true;
  if ((sqsKeys ?? sqsUrl) === undefined) return false;
  throw new BrokerError("invalid_setting", {
    problem: `--sqs-${sqsKeys ? "keys" : "url"} is for SQS's clients, which have no port`,
    remedy: "add --sqs-port, or leave it out",
  });
}
