import * as v from "valibot";
import { tokenText } from "../access/token-file.ts";
import { listeningHost } from "../runtime/addresses.ts";
import { filled, type Parsed, type SettingTable, toggle, wholeNumber } from "../runtime/settings.ts";
import { hostName, origin } from "../transport/sites.ts";

export const ACCESS_SETTINGS = {
  token: {
    schema: tokenText,
    placeholder: "TOKEN",
    secret: true,
    help: "a token with all rights, which callers must then present",
  },
  tokenFile: {
    schema: filled,
    placeholder: "FILE",
    help: "a file of tokens, each line being TOKEN [rights] [topics] [groups=GROUPS] [name=NAME]",
  },
  allowOrigin: {
    schema: v.array(origin),
    placeholder: "ORIGIN",
    repeatable: true,
    help: "a site whose pages may call the broker, such as https://app.example.com",
  },
  allowHost: {
    schema: v.array(hostName),
    placeholder: "NAME",
    repeatable: true,
    help: "a name under which a broker without tokens answers, besides localhost and IP addresses",
  },
} as const satisfies SettingTable;

export const HTTP_SETTINGS = {
  host: {
    schema: listeningHost,
    placeholder: "HOST",
    default: "127.0.0.1",
    help: "the address to listen on",
  },
  port: {
    schema: wholeNumber(0, 65535),
    placeholder: "PORT",
    default: "7480",
    help: "the port to listen on; 0 picks a free one",
  },
  insecure: {
    schema: toggle(),
    default: false,
    help: "allow an address other than loopback without tokens, where anyone who reaches it can read and send",
  },
  ...ACCESS_SETTINGS,
  tlsCert: { schema: filled, placeholder: "FILE", help: "serve HTTPS with this PEM certificate chain" },
  tlsKey: { schema: filled, placeholder: "FILE", help: "the certificate's PEM private key" },
} as const satisfies SettingTable;

export type HttpSettings = Parsed<typeof HTTP_SETTINGS>;

export interface AccessOptions {
  /** A token with all rights, which callers must then present. */
  readonly token?: string | undefined;
  /** A file of tokens, each line being `TOKEN [rights] [topics] [groups=GROUPS] [name=NAME]`. */
  readonly tokenFile?: string | undefined;
  /** Sites whose pages may call the broker, such as `https://app.example.com`. */
  readonly allowOrigin?: string | readonly string[] | undefined;
  /** Names under which a broker without tokens answers, besides `localhost` and IP addresses. */
  readonly allowHost?: string | readonly string[] | undefined;
}

export interface HttpOptions extends AccessOptions {
  /** Serve HTTP on this port until the broker is closed. With 0, the system picks a free one. */
  readonly port?: number | undefined;
  /** The address to listen on: `127.0.0.1`. Any but loopback needs tokens or `insecure`. */
  readonly host?: string | undefined;
  /** Allow an address other than loopback without tokens. */
  readonly insecure?: boolean | undefined;
  /** The file of a PEM certificate chain, for HTTPS. */
  readonly tlsCert?: string | undefined;
  /** The file of the certificate's PEM private key. */
  readonly tlsKey?: string | undefined;
}
