/** What every protocol's server shares about where it listens. */
import { BrokerError, hasCode, messageOf, quote } from "../runtime/errors.ts";

export const LOOPBACK: RegExp = /^(localhost|127(\.\d{1,3}){3}|::1)$/i;

/** The settings that say who could reach a port without credentials. */
export interface Exposure {
  readonly host: string;
  readonly insecure: boolean;
  readonly token: string | undefined;
  readonly tokenFile: string | undefined;
}

/** What a protocol that is spoken over HTTP takes from the settings of the HTTP API. */
export interface WebExposure extends Exposure {
  readonly tlsCert: string | undefined;
  readonly tlsKey: string | undefined;
  readonly allowOrigin: readonly string[] | undefined;
  readonly allowHost: readonly string[] | undefined;
}

export function cannotListen(
  { host, port }: { host: string; port: number },
  flag: string,
  cause: unknown,
): BrokerError {
  const inUse = hasCode(cause, "EADDRINUSE");
  return new BrokerError("system_call_failed", {
    problem: `Cannot listen on port ${port} of ${quote(host)}: ${inUse ? "it is in use" : messageOf(cause)}`,
    remedy: inUse
      ? `stop the program that has it, or choose another with ${flag}`
      : `give --host an address of this machine, and ${flag} a port that you may use`,
    cause,
  });
}
