import { spawn } from "node:child_process";
import { once } from "node:events";
import process from "node:process";
import { LIMITS } from "../api/limits.ts";
import type { Delivery } from "../api/types.ts";
import { hasCode } from "../runtime/errors.ts";

/** Leaves room in the stored error for the exit code. */
const KEPT_CHARACTERS = LIMITS.errorLength - 100;

/**
 * Runs a shell command on one message, and throws the end of its standard error if it fails. The message
 * reaches it as input and variables, never as part of the command.
 */
export async function runShellJob(command: string, message: Delivery, signal: AbortSignal): Promise<void> {
  const child = spawn("/bin/sh", ["-c", command], {
    // In a process group of its own, it finishes despite Ctrl-C, and an abort reaches all that it started.
    detached: true,
    stdio: ["pipe", "inherit", "pipe"],
    env: {
      ...process.env,
      MESSAGE_ID: message.id,
      MESSAGE_TOPIC: message.topic,
      MESSAGE_ATTEMPT: String(message.attempt),
    },
  });
  let lastWords = "";
  child.stderr.setEncoding("utf8").on("data", (text: string) => {
    process.stderr.write(text);
    lastWords = (lastWords + text).slice(-KEPT_CHARACTERS);
  });
  // A command is free not to read its input.
  child.stdin.on("error", () => {}).end(message.body);
  signal.addEventListener("abort", () => endGroup(child.pid));
  const [code, killedBy] = await once(child, "close");
  if (code === 0) return;
  const ending = killedBy ? `Killed by ${killedBy}` : `Exit code ${code}`;
  throw new Error(lastWords.trim() ? `${ending}: ${lastWords.trim()}` : ending);
}

function endGroup(leader: number | undefined): void {
  try {
    if (leader !== undefined) process.kill(-leader, "SIGTERM");
  } catch (error) {
    if (!hasCode(error, "ESRCH")) throw error;
  }
}
