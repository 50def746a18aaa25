/** `open(":memory:")`. A store is made of mapped files, so it gets a temporary folder that goes when it does. */
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import process from "node:process";
import { warnOnce } from "../runtime/warnings.ts";

const MEMORY = ":memory:";

const folders = new Set<string>();

/** keelmq 0.1 took the name for a folder's, and what it stored there must still open. */
export function wantsThrowaway(directory: string): boolean {
  if (directory !== MEMORY) return false;
  if (!existsSync(MEMORY)) return true;
  warnOnce(
    "memory folder",
    `open("${MEMORY}") is using the folder ${resolve(MEMORY)}, which keeps its messages; ` +
      `delete it to get a throwaway store, or keep it with open("./${MEMORY}")`,
  );
  return false;
}

export async function openThrowaway<Opened extends { readonly closed: Promise<unknown> }>(
  openIn: (folder: string) => Promise<Opened>,
): Promise<Opened> {
  const folder = mkdtempSync(join(tmpdir(), "keelmq-memory-"));
  if (folders.size === 0) process.on("exit", removeAll);
  folders.add(folder);
  try {
    const broker = await openIn(folder);
    broker.closed.then(() => remove(folder));
    return broker;
  } catch (error) {
    remove(folder);
    throw error;
  }
}

function remove(folder: string): void {
  rmSync(folder, { recursive: true, force: true });
  folders.delete(folder);
  if (folders.size === 0) process.off("exit", removeAll);
}

function removeAll(): void {
  for (const folder of folders) remove(folder);
}
