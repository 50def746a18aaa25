import * as v from "valibot";
import { nextTurn } from "../../runtime/clock.ts";
import { LruCache } from "../../runtime/lru-cache.ts";
import { countWhile } from "../../runtime/search.ts";
import { MIB } from "../../runtime/units.ts";
import type { Bytes, Disk } from "../disk/disk.ts";
import type { StoredRecord } from "../format/record.ts";
import { type Hit, PAIR_BYTES, type Span } from "../lookup/pairs.ts";
import { holdsRecords, markShared, recordsIn } from "./blocks.ts";
import { type ArchiveEntry, stretchOf } from "./catalog.ts";
import {
  type Block,
  Contents,
  type FrameAt,
  type Page,
  type QueuePart,
  SUMMARY,
  TABLE,
  TRAILER_BYTES,
} from "./contents.ts";
import { FrameFile, MISMATCH } from "./frame-file.ts";
import { ArchiveDamage, decodeFrame, type Frame, KIND, type Kind, kindOf } from "./frames.ts";
import { PairPages } from "./pair-pages.ts";

/** Roughly what an object for a record, a block or a page takes. */
const OBJECT_BYTES = 160;

/** What it takes to find a record in a file. */
interface Directory {
  readonly blocks: readonly Block[];
  readonly places: PairPages;
  readonly terms: PairPages;
}

/** What all of an archive's files share. The caches bound its memory, however large it grows. */
export class ArchiveContext {
  readonly blocks = new LruCache<StoredRecord[]>(8 * MIB);
  readonly pages = new LruCache<Float64Array>(8 * MIB);
  readonly directories = new LruCache<Directory>(8 * MIB);
  readonly disk: Disk;
  readonly directory: string;
  /** Hears of all damage that is met, also of that which costs nothing. */
  readonly onDamage: (damage: ArchiveDamage, file: ArchiveFile) => void;

  constructor(disk: Disk, directory: string, onDamage: ArchiveContext["onDamage"] = () => {}) {
    this.disk = disk;
    this.directory = directory;
    this.onDamage = onDamage;
  }
}

/** One file of the archive. It holds no descriptor and no mapping, and only its summary stays in memory. */
export class ArchiveFile {
  readonly entry: ArchiveEntry;
  /** The stretch of the log that its records came from. */
  readonly from: number;
  readonly to: number;
  readonly frames: FrameFile;
  readonly #context: ArchiveContext;
  #queues: readonly QueuePart[] = [];
  /** Undefined if the summary is damaged. */
  #table: FrameAt | undefined;

  private constructor(context: ArchiveContext, entry: ArchiveEntry) {
    this.#context = context;
    this.entry = entry;
    this.frames = new FrameFile(context.disk, context.directory, entry);
    ({ from: this.from, to: this.to } = stretchOf(this.name) as { from: number; to: number });
  }

  /** Throws `ArchiveDamage` if neither its summary nor its blocks can tell all that it holds. */
  static async open(context: ArchiveContext, entry: ArchiveEntry): Promise<ArchiveFile> {
    const file = new ArchiveFile(context, entry);
    const end = file.bytes - TRAILER_BYTES;
    try {
      const length = (await file.frames.read({ position: end, length: TRAILER_BYTES })).readUInt32BE();
      const summary = await file.#readJson(
        { position: Math.max(0, end - length), length },
        KIND.summary,
        SUMMARY,
      );
      [file.#queues, file.#table] = [summary.queues, summary.table];
    } catch (error) {
      if (!(error instanceof ArchiveDamage)) throw error;
      const damage = (await file.frames.cut()) ?? error;
      file.#queues = (await file.#derive(damage)).queues;
      context.onDamage(damage, file);
    }
    return file;
  }

  get name(): string {
    return this.entry[0];
  }

  get bytes(): number {
    return this.entry[1];
  }

  get newestAt(): number {
    return this.entry[2];
  }

  get queues(): readonly QueuePart[] {
    return this.#queues;
  }

  /** The size of its records, as they were in the log. */
  get recordBytes(): number {
    return this.#queues.reduce((sum, { bytes }) => sum + bytes, 0);
  }

  async blocksOf({ firstBlock, blockCount }: QueuePart): Promise<Block[]> {
    const blocks = (await this.#using((directory) => directory.blocks)).slice(
      firstBlock,
      firstBlock + blockCount,
    );
    if (blocks.length === blockCount && blockCount > 0) return blocks;
    throw this.#report(this.frames.damage(0, "its summary and its table disagree"));
  }

  /**
   * The records of blocks that lie side by side, with one read for those that are not cached. They may be shared, and
   * must not be changed. A block that `isUsedUp` stays out of the cache, which spares its reader a copy. A damaged one
   * throws when its turn comes, and says in its details where to read on.
   */
  async *recordsOf(
    blocks: readonly Block[],
    isUsedUp?: (block: Block) => boolean,
  ): AsyncGenerator<StoredRecord[]> {
    const cache = this.#context.blocks;
    let read: { position: number; bytes: Bytes } | undefined;
    for (const block of blocks) {
      const { position, length, firstOffset, lastOffset } = block;
      const key = `${this.name} ${position}`;
      let records = cache.get(key);
      if (!records) {
        const last = blocks.at(-1) as Block;
        const rest = { position, length: Math.max(0, last.position + last.length - position) };
        read ??= {
          position,
          bytes: await this.frames.read(rest).catch((error: unknown) => Promise.reject(this.#report(error))),
        };
        const frame = this.frames.decode(
          read.bytes.subarray(position - read.position).subarray(0, length),
          position,
        );
        records = frame && recordsIn(frame);
        if (records?.[0]?.queueOffset !== firstOffset || records.at(-1)?.queueOffset !== lastOffset)
          throw this.#report(
            this.frames.damage(position, MISMATCH, { offset: firstOffset, nextOffset: lastOffset + 1 }),
          );
        if (!isUsedUp?.(block)) {
          markShared(frame as Frame);
          cache.set(key, records, block.bytes + records.length * OBJECT_BYTES);
        }
      }
      yield records;
    }
  }

  async recordsIn(block: Block): Promise<StoredRecord[]> {
    return (await this.recordsOf([block]).next()).value;
  }

  /** Undefined if no record that starts at this log offset was kept. */
  async recordAt(logOffset: number): Promise<StoredRecord | undefined> {
    const block = await this.#using(async ({ blocks, places }) => {
      const place = await places.lastBefore({ term: logOffset + 1, logOffset: 0 });
      return place && blocks[place.logOffset];
    });
    if (!block || logOffset > block.lastLogOffset) return undefined;
    const records = await this.recordsIn(block);
    const record =
      records[countWhile(records.length, (index) => (records[index] as StoredRecord).logOffset < logOffset)];
    return record?.logOffset === logOffset ? record : undefined;
  }

  find(span: Span): Promise<Hit[]> {
    return this.#using(({ terms }) => terms.first(span));
  }

  lastBefore(hit: Hit): Promise<Hit | undefined> {
    return this.#using(({ terms }) => terms.lastBefore(hit));
  }

  /** Runs a search, and again on what the blocks say if the file's own table or index is damaged. */
  async #using<T>(search: (directory: Directory) => T | Promise<T>): Promise<T> {
    const { directories } = this.#context;
    try {
      return await search(directories.get(this.name) ?? (await this.#readDirectory()));
    } catch (error) {
      if (!(error instanceof ArchiveDamage)) throw error;
      this.#report(error);
      const contents = await this.#derive(error);
      const { places, terms } = await contents.indexes(nextTurn);
      const { blocks } = contents;
      const derived = { blocks, places: PairPages.inMemory(places), terms: PairPages.inMemory(terms) };
      const weight = blocks.length * OBJECT_BYTES + places.buffer.byteLength + terms.byteLength;
      return search(directories.set(this.name, derived, weight));
    }
  }

  async #readDirectory(): Promise<Directory> {
    if (!this.#table) throw this.frames.damage(this.bytes - TRAILER_BYTES, "its summary cannot be read");
    const { blocks, places, terms } = await this.#readJson(this.#table, KIND.table, TABLE);
    const pagesOf = (pages: Page[], kind: Kind): PairPages =>
      new PairPages(pages, (index) => this.#pairsOf(pages[index] as Page, kind));
    const directory = { blocks, places: pagesOf(places, KIND.places), terms: pagesOf(terms, KIND.terms) };
    const weight = (1 + blocks.length + places.length + terms.length) * OBJECT_BYTES;
    return this.#context.directories.set(this.name, directory, weight);
  }

  #pairsOf(page: Page, kind: Kind): Float64Array | Promise<Float64Array> {
    const { pages } = this.#context;
    const key = `${this.name} ${page.position}`;
    return (
      pages.get(key) ??
      this.#readFrame(page, kind).then((plain) => {
        const whole = Uint8Array.from(plain.subarray(0, plain.length - (plain.length % PAIR_BYTES)));
        return pages.set(key, new Float64Array(whole.buffer), whole.length + OBJECT_BYTES);
      })
    );
  }

  async #readJson<T>(at: FrameAt, kind: Kind, schema: v.GenericSchema<T>): Promise<T> {
    const result = v.safeParse(
      v.pipe(v.string(), v.parseJson(), schema),
      new TextDecoder().decode(await this.#readFrame(at, kind)),
    );
    if (result.success) return result.output;
    throw this.frames.damage(at.position, "the block is not what its place calls for");
  }

  async #readFrame(at: FrameAt, kind: Kind): Promise<Bytes> {
    const frame = this.frames.decode(await this.frames.read(at), at.position);
    if (frame?.kind === kind) return frame.plain;
    throw this.frames.damage(at.position, MISMATCH);
  }

  /** Reads every block of records. Throws `cause` unless all of them are sound. */
  async #derive(cause: ArchiveDamage): Promise<Contents> {
    const contents = new Contents();
    const expected = this.#queues.reduce((sum, { blockCount }) => sum + blockCount, 0);
    for await (const { frame, ...at } of this.frames.pieces()) {
      // With no summary, only a sound frame of another kind shows that the last block has been seen.
      if (frame && !holdsRecords(kindOf(frame)) && contents.blocks.length > 0) return contents;
      const decoded = frame && decodeFrame(frame);
      const records = decoded && recordsIn(decoded);
      if (!records) break;
      contents.add(at, records);
      if (contents.blocks.length === expected) return contents;
      await nextTurn();
    }
    throw cause;
  }

  #report<T>(error: T): T {
    if (error instanceof ArchiveDamage) this.#context.onDamage(error, this);
    return error;
  }
}
