/** The body of a disk thread: it makes the libc calls that can wait, in the order asked. */
import { parentPort } from "node:worker_threads";
import { blocking, SystemCallError } from "../../../ffi/libc.ts";

export type Request = [call: keyof typeof blocking, path: string, ...args: (number | string)[]];
export type Result = ReturnType<(typeof blocking)[keyof typeof blocking]>;
export type Reply = Result | { readonly syscall: string; readonly errno: number };

function answer([call, ...args]: Request): Reply {
  try {
    return (blocking[call] as (...args: unknown[]) => Result)(...args);
  } catch (error) {
    if (error instanceof SystemCallError) return { syscall: error.syscall, errno: error.errno };
    throw error;
  }
}

parentPort?.on("message", (request: Request) => parentPort?.postMessage(answer(request)));
