/** What is slow to start and warm, and so serves all the rows of a group. */
import { mkdtempSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";

let stack = new AsyncDisposableStack();

/** Makes `start` run once for a group, in a directory beside that of the contender that first asks. */
export function shared<T>(
  start: (dir: string, quick: boolean, stack: AsyncDisposableStack) => Promise<T>,
): (beside: string, quick: boolean) => Promise<T> {
  let started: Promise<T> | undefined;
  return (beside, quick) => {
    if (started) return started;
    const dir = mkdtempSync(join(dirname(beside), "shared-"));
    stack.defer(() => {
      started = undefined;
      rmSync(dir, { recursive: true });
    });
    started = start(dir, quick, stack);
    return started;
  };
}

export async function releaseShared(): Promise<void> {
  await stack.disposeAsync();
  stack = new AsyncDisposableStack();
}
