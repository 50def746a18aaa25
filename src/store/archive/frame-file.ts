/** Reads an archive file's frames with `pread`, which cannot raise a signal, and checks each one. */
import { hasCode } from "../../runtime/errors.ts";
import { KIB } from "../../runtime/units.ts";
import type { Disk } from "../disk/disk.ts";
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
export const MISMATCH = "the block does not match its checksum";

/** A sound frame or, with no `frame`, the stretch up to the next one. */
export interface Piece extends FrameAt {
  readonly frame?: Buffer;
}

export class FrameFile {
  readonly name: string;
  readonly path: string;
  /** Its length by the log. What a shorter file lacks reads as zeros. */
  readonly bytes: number;
  readonly #disk: Disk;

  constructor(disk: Disk, directory: string, [name, bytes]: ArchiveEntry) {
    this.#disk = disk;
    this.name = name;
    this.path = archivePath(directory, name);
    this.bytes = bytes;
  }

  /** Throws `ArchiveDamage` if the file is missing, or the disk cannot read it. */
  async read({ position, length }: FrameAt): Promise<Buffer> {
    if (position < 0 || position + length > this.bytes)
      throw this.damage(position, "a block lies outside the file");
    const bytes = Buffer.allocUnsafeSlow(length);
    try {
      return bytes.fill(
        0,
        await withFile(this.#disk, this.path, "read", (file) => file.read(bytes, position)),
      );
    } catch (error) {
      if (!hasCode(error, "ENOENT", "EIO")) throw error;
      throw this.damage(position, hasCode(error, "EIO") ? "it cannot be read" : "the file is missing");
    }
  }

  /** Undefined if these are not the bytes that were written at this position. */
  decode(frame: Buffer, position: number): Frame | undefined {
    return isSoundFrame(frame, { name: this.name, position }) ? decodeFrame(frame) : undefined;
  }

  damage(position: number, reason: string, details?: object): ArchiveDamage {
    return new ArchiveDamage(this.path, position, reason, details);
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
        const hit = rest.indexOf(FRAME_MAGIC);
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

  /** A reader for positions that only rise. What cannot be read is zeros, and so fails its checksum. */
  #readAhead(): (position: number, length: number) => Promise<Buffer> {
    let window: { position: number; bytes: Buffer } = { position: 0, bytes: Buffer.alloc(0) };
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
