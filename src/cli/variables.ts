/** Tells keelmq's variables from those that others put under the same prefix. */
import { misspelt } from "../runtime/nearest.ts";

const PREFIX = "KEELMQ_";

/** What Kubernetes sets for a Service, and Docker for a link, whose name starts with `keelmq`. */
const INJECTED = [
  /^\w+_SERVICE_(HOST|PORT\w*)=/,
  /^\w+_PORT_\d+_(TCP|UDP|SCTP)\w*=/,
  /^\w+_ENV_/,
  // These two can have the very name of a setting, as KEELMQ_PORT has, so only the value tells.
  /^\w+_PORT=(tcp|udp|sctp):\/\//,
  /^\w+_NAME=\//,
];

type Environment = Readonly<Record<string, string | undefined>>;

/** An empty variable counts as unset, since that is how compose files and unit files leave one out. */
export function ownVariable(environment: Environment, name: string): string | undefined {
  const text = environment[name];
  return text && !INJECTED.some((pattern) => pattern.test(`${name}=${text}`)) ? text : undefined;
}

/** Each variable that is none of `known` but looks meant for one, with that one. */
export function mistakenVariables(
  environment: Environment,
  known: readonly string[],
): [given: string, meant: string][] {
  // The prefix is left out of the comparison, where it would make any two short names look alike.
  const settings = known.map((name) => name.slice(PREFIX.length));
  return Object.keys(environment).flatMap((name): [string, string][] => {
    if (!name.startsWith(PREFIX) || known.includes(name) || !ownVariable(environment, name)) return [];
    const given = name.slice(PREFIX.length);
    // DATA_DIR and RETENTION_MS are guesses at a name, with a word too many.
    const meant = misspelt(given, settings) ?? settings.find((each) => `_${given}_`.includes(`_${each}_`));
    return meant === undefined ? [] : [[name, PREFIX + meant]];
  });
}
