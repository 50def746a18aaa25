/**
 * A program may wrap or replace a broker's methods before it serves them, for example to check what is sent. So the
 * server takes a shortcut past a method only if that is one of keelmq's own.
 */
const builtIn = new WeakSet<object>();

export function markBuiltIn(...methods: readonly object[]): void {
  for (const method of methods) builtIn.add(method);
}

export function isBuiltIn(method: object): boolean {
  return builtIn.has(method);
}
