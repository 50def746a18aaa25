/** Reads an archive file's frames with `pread`, which cannot raise a signal, and checks each one. */
import { hasCode } from "../../runtime/errors.ts";
import { KIB } from "../../runtime/units.ts";
import type { Bytes, Disk, DiskFile } from "../disk/disk.ts";
import { withFile } from "../disk/files.ts";
import { type ArchiveEntry, archivePath } from "./catalog.ts";
import { type FrameAt, TRAILER_BYTES } from "./contents.ts";
import {
  ArchiveDamage,
  decodeFrame,
  FRAME,
  FRAME_MAGIC,
  type Frame,
  frameLength,
  isSoundFrame,
} from "./frames.ts";

const WINDOW_BYTES = 256 * KIB;
const SECTOR_BYTES = 512;
export const MISMATCH = "the block does not match its checksum";

/** A sound frame or, with no `frame`, the stretch up to the next one. */
export interface Piece extends FrameAt {
  readonly frame?: Bytes;
}

export class FrameFile {
  readonly name: string;
  readonly path: string;
  /** Its length by the log. What a shorter file lacks reads as zeros. */
  readonly bytes: number;
  readonly #disk: Disk;
  #hasBadSector = false;

  constructor(disk: Disk, directory: string, [name, bytes]: ArchiveEntry) {
    this.#disk = disk;
    this.name = name;
    this.path = archivePath(directory, name);
    this.bytes = bytes;
  }

  /** Throws `ArchiveDamage` if the file is missing, or cannot be opened. A bad sector reads as zeros. */
  async read({ position, length }: FrameAt): Promise<Bytes> {
    if (position < 0 || position + length > this.bytes)
      throw this.damage(position, "a block lies outside the file");
    const bytes = Buffer.allocUnsafeSlow(length);
    try {
      await withFile(this.#disk, this.path, "read", (file) => this.#fill(file, bytes, position));
      return bytes;
    } catch (error) {
      if (!hasCode(error, "ENOENT", "EIO")) throw error;
      throw hasCode(error, "EIO")
        ? this.damage(position, "it cannot be read")
        : this.damage(0, "the file is missing");
    }
  }

  /** Undefined if these are not the bytes that were written at this position. */
  decode(frame: Bytes, position: number): Frame | undefined {
    return isSoundFrame(frame, { name: this.name, position }) ? decodeFrame(frame) : undefined;
  }

  damage(position: number, reason: string, details?: object): ArchiveDamage {
    const told = this.#hasBadSector ? `${reason}, and the disk cannot read part of the file` : reason;
    return new ArchiveDamage(this.path, position, told, details);
  }

  /** Undefined unless the file is there, and shorter than the log says. */
  async cut(): Promise<ArchiveDamage | undefined> {
    const { size = this.bytes } = (await this.#disk.stat(this.path)) ?? {};
    return size < this.bytes ? this.damage(size, `the file has ${size} bytes, not ${this.bytes}`) : undefined;
  }

  /** The whole file, front to back, on no word of its table. It decompresses nothing. */
  async *pieces(): AsyncGenerator<Piece> {
    const end = this.bytes - TRAILER_BYTES;
    const read = this.#readAhead();
    let [soundTo, lastLength] = [0, 0];
    for (let position = 0; position + FRAME.sizeBytes <= end; ) {
      const length = frameLength(await read(position, FRAME.sizeBytes)) ?? Number.POSITIVE_INFINITY;
      const frame = position + length <= end ? await read(position, length) : undefined;
      if (frame && isSoundFrame(frame, { name: this.name, position })) {
        if (soundTo < position) yield { position: soundTo, length: position - soundTo };
        yield { position, length, frame };
        [soundTo, lastLength] = [position + length, length];
        position = soundTo;
      } else {
        const rest = await read(position + 1, Math.min(KIB, this.bytes - position - 1));
        const hit = Buffer.from(rest).indexOf(FRAME_MAGIC);
        position += 1 + (hit === -1 ? rest.length - FRAME_MAGIC.length : hit);
      }
    }
    const isWhole =
      soundTo === end && end > 0 && (await read(end, TRAILER_BYTES)).readUInt32BE() === lastLength;
    if (!isWhole) yield { position: soundTo, length: this.bytes - soundTo };
  }

  async damagedStretches(signal?: AbortSignal): Promise<FrameAt[]> {
    const stretches: FrameAt[] = [];
    for await (const piece of this.pieces()) {
      signal?.throwIfAborted();
      if (!piece.frame) stretches.push(piece);
    }
    return stretches;
  }

  /** A read that fails is halved, so that a bad sector does not take its neighbours' blocks with it. */
  async #fill(file: DiskFile, bytes: Buffer, position: number): Promise<void> {
    try {
      bytes.fill(0, await file.read(bytes, position));
    } catch (error) {
      if (!hasCode(error, "EIO")) throw error;
      const [first, last] = [position, position + bytes.length - 1].map((at) =>
        Math.floor(at / SECTOR_BYTES),
      ) as [number, number];
      if (first >= last) {
        this.#hasBadSector = true;
        bytes.fill(0);
        return;
      }
      const middle = Math.ceil((first + last) / 2) * SECTOR_BYTES;
      await this.#fill(file, bytes.subarray(0, middle - position), position);
      await this.#fill(file, bytes.subarray(middle - position), middle);
    }
  }

  /** A reader for positions that only rise. What cannot be read is zeros, and so fails its checksum. */
  #readAhead(): (position: number, length: number) => Promise<Bytes> {
    let window: { position: number; bytes: Bytes } = { position: 0, bytes: Buffer.alloc(0) };
    return async (position, length) => {
      if (position + length > window.position + window.bytes.length) {
        const wanted = { position, length: Math.min(Math.max(length, WINDOW_BYTES), this.bytes - position) };
        const bytes = await this.read(wanted).catch((error: unknown) => {
          if (!(error instanceof ArchiveDamage)) throw error;
          return Buffer.alloc(wanted.length);
        });
        window = { position, bytes };
      }
      return window.bytes.subarray(position - window.position, position - window.position + length);
    };
  }
}
