import { assert } from "../../runtime/errors.ts";
import type { DiskFile } from "../disk/disk.ts";
import { segmentPath } from "../mapped/segment-names.ts";
import type { SegmentFiles } from "./raw-reader.ts";

/**
 * Writes ranges of another log, in order, into sparse segment files that nothing has mapped.
 * Invariant: a segment is durable before the next one exists, so a crash leaves no hole.
 */
export class RawLogWriter implements AsyncDisposable {
  readonly #files: SegmentFiles;
  #open: { readonly file: DiskFile; readonly base: number } | undefined;

  constructor(files: SegmentFiles) {
    this.#files = files;
  }

  async write(offset: number, bytes: Uint8Array): Promise<void> {
    const { segmentBytes } = this.#files;
    const position = offset % segmentBytes;
    assert(position + bytes.length <= segmentBytes, "a range lies within one segment");
    const file = await this.#segment(offset - position);
    await file.write(bytes, position);
  }

  /** Makes all that was written durable, the files' names too. */
  async sync(): Promise<void> {
    if (!this.#open) return;
    await this.#open.file.sync();
    await this.#files.disk.syncDirectory(this.#files.directory);
  }

  /** It does not sync. */
  async [Symbol.asyncDispose](): Promise<void> {
    const open = this.#open;
    this.#open = undefined;
    await open?.file.close();
  }

  async #segment(base: number): Promise<DiskFile> {
    if (this.#open?.base === base) return this.#open.file;
    await this.sync();
    await this[Symbol.asyncDispose]();
    const { disk, directory, segmentBytes } = this.#files;
    const file = await disk.open(segmentPath(directory, base), "create");
    this.#open = { file, base };
    await file.resize(segmentBytes);
    return file;
  }
}
