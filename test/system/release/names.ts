/** Asks a version what it offers, so that no list of that is kept by hand. */
import assert from "node:assert/strict";
import { runCommand } from "../../support/server.ts";

/** An object's own names and those of its classes. */
export function methodsOf(object) {
  if (!object || object === Object.prototype) return [];
  const own = Object.getOwnPropertyNames(object).filter((name) => name !== "constructor");
  return [...own, ...methodsOf(Object.getPrototypeOf(object))];
}

/** A command and all those under it, each with its help. */
export async function commandsOf(version, words = []) {
  const { code, stdout: help, stderr } = await runCommand([...words, "--help"], version);
  assert.equal(code, 0, stderr);
  const commands = [{ name: ["keelmq", ...words].join(" "), help }];
  if (!/^Usage: .*\[command\]$/m.test(help)) return commands;
  for (const [, word] of help.matchAll(/^ {2}(?!help|keelmq)([a-z][\w-]*) /gm))
    commands.push(...(await commandsOf(version, [...words, word])));
  return commands;
}
