import { dirname } from "node:path";
import { MIB } from "../../runtime/units.ts";
import type { Disk, DiskFile } from "../disk/disk.ts";
import { createWhole, makeDirectories } from "../disk/files.ts";
import type { StoredRecord } from "../format/record.ts";
import { bytesOf } from "../lookup/pairs.ts";
import { joined } from "./blocks.ts";
import { archivePath } from "./catalog.ts";
import { Contents, type FrameAt, type Page, type Table, TRAILER_BYTES } from "./contents.ts";
import { encodeFrame, KIND, type Kind } from "./frames.ts";

const PAGE_PAIRS = 512;
const WRITE_BYTES = MIB / 4;
/** The log's flushes can queue behind a flush of this file, so none may be long. */
const BYTES_BETWEEN_FLUSHES = MIB;

export interface WriteOptions {
  readonly disk: Disk;
  readonly directory: string;
  /** A block ends before it would pass this, unless it has only one record. */
  readonly blockBytes: number;
  /** Awaited between steps. It throws to give the file up. */
  readonly pause: () => Promise<void>;
  /** Runs a step that takes blocks, and may run it again once it has made room. */
  readonly withRoom: (step: () => Promise<void>) => Promise<void>;
}

/**
 * Writes a durable archive file, and gives its length. `pages` has one queue's records after another, each queue's in
 * order. If it has none, no file is made.
 */
export async function writeArchiveFile(
  name: string,
  pages: AsyncIterable<readonly StoredRecord[]>,
  options: WriteOptions,
): Promise<number | undefined> {
  const { disk, directory, withRoom } = options;
  const blocks = blocksOf(pages, options.blockBytes);
  let next = await blocks.next();
  if (next.done) return undefined;
  const path = archivePath(directory, name);
  let bytes = 0;
  const fill = async (file: DiskFile): Promise<void> => {
    const writer = new FileWriter(file, name, options);
    for (; !next.done; next = await blocks.next()) await writer.addBlock(next.value);
    bytes = await writer.finish();
  };
  await withRoom(() => makeDirectories(disk, dirname(path)));
  await createWhole(disk, path, fill).catch(async (error: unknown) => {
    await disk.remove(`${path}.tmp`).catch(() => {});
    throw error;
  });
  return bytes;
}

async function* blocksOf(
  pages: AsyncIterable<readonly StoredRecord[]>,
  blockBytes: number,
): AsyncGenerator<StoredRecord[], undefined> {
  let block: StoredRecord[] = [];
  let bytes = 0;
  for await (const records of pages) {
    const [first] = records;
    let isSameQueue = first?.queueId === block[0]?.queueId && first?.topic === block[0]?.topic;
    for (const record of records) {
      const fits =
        isSameQueue && bytes + record.size <= blockBytes && record.isForeign === block[0]?.isForeign;
      if (!fits && block.length > 0) {
        yield block;
        [block, bytes] = [[], 0];
      }
      isSameQueue = true;
      block.push(record);
      bytes += record.size;
    }
  }
  if (block.length > 0) yield block;
}

class FileWriter {
  readonly #file: DiskFile;
  readonly #name: string;
  readonly #options: WriteOptions;
  readonly #contents = new Contents();
  #unwritten: Uint8Array[] = [];
  #length = 0;
  #writtenTo = 0;
  #flushedTo = 0;

  constructor(file: DiskFile, name: string, options: WriteOptions) {
    this.#file = file;
    this.#name = name;
    this.#options = options;
  }

  async addBlock(records: readonly StoredRecord[]): Promise<void> {
    const kind = records[0]?.isForeign ? KIND.foreignRecords : KIND.records;
    this.#contents.add(await this.#addFrame(kind, joined(records, 0)), records);
  }

  async finish(): Promise<number> {
    const { blocks, queues } = this.#contents;
    const indexes = await this.#contents.indexes(this.#options.pause);
    const places = await this.#addPages(KIND.places, indexes.places);
    const terms = await this.#addPages(KIND.terms, indexes.terms);
    const table = await this.#addJson(KIND.table, { blocks, places, terms } satisfies Table);
    const trailer = Buffer.alloc(TRAILER_BYTES);
    trailer.writeUInt32BE((await this.#addJson(KIND.summary, { queues, table })).length);
    this.#add(trailer);
    await this.#write();
    return this.#length;
  }

  async #addPages(kind: Kind, pairs: Float64Array): Promise<Page[]> {
    const pages: Page[] = [];
    for (let at = 0; at < pairs.length; at += 2 * PAGE_PAIRS) {
      const frame = await this.#addFrame(kind, Buffer.from(bytesOf(pairs.subarray(at, at + 2 * PAGE_PAIRS))));
      pages.push({ ...frame, term: pairs[at] as number, value: pairs[at + 1] as number });
    }
    return pages;
  }

  #addJson(kind: Kind, content: object): Promise<FrameAt> {
    return this.#addFrame(kind, Buffer.from(JSON.stringify(content)));
  }

  async #addFrame(kind: Kind, plain: Buffer): Promise<FrameAt> {
    const position = this.#length;
    const frame = await encodeFrame({ kind, plain }, { name: this.#name, position });
    this.#add(frame);
    if (this.#length - this.#writtenTo >= WRITE_BYTES) await this.#write();
    await this.#options.pause();
    return { position, length: frame.length };
  }

  #add(bytes: Uint8Array): void {
    this.#unwritten.push(bytes);
    this.#length += bytes.length;
  }

  async #write(): Promise<void> {
    const bytes = Buffer.concat(this.#unwritten);
    await this.#options.withRoom(() => this.#file.write(bytes, this.#writtenTo));
    [this.#unwritten, this.#writtenTo] = [[], this.#length];
    if (this.#length - this.#flushedTo < BYTES_BETWEEN_FLUSHES) return;
    await this.#file.sync();
    this.#flushedTo = this.#length;
  }
}
