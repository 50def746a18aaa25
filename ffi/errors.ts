import { constants } from "node:os";

/** A failed libc call. `code` is the errno's name, as in the errors of `node:fs`. */
export class SystemCallError extends Error {
  override readonly name: string = "SystemCallError";
  readonly syscall: string;
  readonly path: string;
  readonly errno: number;
  readonly code: string;

  constructor(syscall: string, path: string, errno: number) {
    const code = Object.entries(constants.errno).find(([, number]) => number === errno)?.[0] ?? "EUNKNOWN";
    super(`${syscall} failed on ${path}: ${code} (errno ${errno})`);
    this.syscall = syscall;
    this.path = path;
    this.errno = errno;
    this.code = code;
  }
}

/** Returns the call's result. An errno in `tolerated` gives -1, and any other is thrown. */
export type Checked = (
  call: string,
  path: string,
  invoke: () => number | bigint,
  ...tolerated: number[]
) => number;

/** `errno` is a view of the calling thread's own. */
export function checkedBy(errno: Int32Array): Checked {
  return (call, path, invoke, ...tolerated) => {
    for (;;) {
      const result = invoke();
      const cause = errno[0] as number;
      if (Number(result) !== -1 || tolerated.includes(cause)) return Number(result);
      if (cause !== constants.errno.EINTR) throw new SystemCallError(call, path, cause);
    }
  };
}
