/** Reads a whole copy with `pread`, beside whoever has it open, and mends its damage in place from other copies. */
import { hasCode, messageOf } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import { type ArchiveSource, filesIn, mendFromAny } from "../archive/copy.ts";
import { FrameFile } from "../archive/frame-file.ts";
import type { StorePaths } from "../directory.ts";
import type { Disk } from "../disk/disk.ts";
import { withFile } from "../disk/files.ts";
import { type Fault, LogScanner } from "../log/scanner.ts";
import { locate, type SegmentRange } from "../mapped/segment-names.ts";
import { foreignTest } from "../recovery/survey.ts";
import { divergenceOffset, type EpochHistory, type History, readEpochHistory } from "./epoch-history.ts";

const log = logger("store", "check");

/** Gives some of another copy's log from an offset on, unchecked. Its `end` is of what it knows to be acknowledged. */
export type LogSource = (offset: number) => Promise<History & { readonly bytes: Uint8Array }>;

export interface CheckPass {
  /** Nothing may cut the log below its `end` during the pass. */
  readonly segments: SegmentRange;
  /** Where the log starts by now. It rises before a segment is deleted. */
  start(): number;
  readonly signal: AbortSignal;
  otherLogs(): readonly LogSource[];
  otherArchives(): readonly ArchiveSource[];
  /** Awaited after each read. */
  pace(bytes: number): Promise<void>;
}

/** Damage that no other copy could mend. */
export interface Unmended {
  /** A `file` is missing or cut, or is of the archive. A `record` of the log costs only itself. */
  readonly kind: "file" | "record";
  readonly problem: string;
}

export class CopyCheck {
  readonly #disk: Disk;
  readonly #paths: StorePaths;
  /** How far the pass has come, so that one which is cut short can go on. */
  #logOffset = 0;
  #lastFile = "";

  constructor(disk: Disk, paths: StorePaths) {
    this.#disk = disk;
    this.#paths = paths;
  }

  /** Call it once the log may have been cut. */
  noteEnd(logOffset: number): void {
    if (logOffset < this.#logOffset) this.#logOffset = 0;
  }

  async run(pass: CheckPass): Promise<Unmended[]> {
    const unmended = [...(await this.#checkLog(pass)), ...(await this.#checkArchive(pass))];
    [this.#logOffset, this.#lastFile] = [0, ""];
    return unmended;
  }

  /** The log alone. It gives up, with false, at the first damage that it cannot mend. */
  async mendLog(pass: CheckPass): Promise<boolean> {
    return (await this.#checkLog(pass, true)).length === 0;
  }

  async #checkLog(pass: CheckPass, stopsAtFirst = false): Promise<Unmended[]> {
    const { segments } = pass;
    const history = await readEpochHistory(this.#disk, this.#paths);
    const unmended: Unmended[] = [];
    this.#logOffset = Math.max(this.#logOffset, segments.start);
    for (let mendedAt = -1; history && this.#logOffset < segments.end; ) {
      const scanner = new LogScanner(this.#disk, segments, this.#logOffset, foreignTest(history.foreign));
      const fault = await this.#firstFault(scanner, pass);
      if (!fault) break;
      const { file, position } = locate(segments, fault.offset);
      const problem = `${file} is damaged at byte ${position}: ${fault.reason}`;
      const isWhole = (await this.#disk.stat(file))?.size === segments.segmentBytes;
      if (pass.start() > fault.offset) this.#logOffset = pass.start();
      else if (!isWhole)
        return [...unmended, { kind: "file", problem: `${file} is missing, or has been cut` }];
      else if (mendedAt !== fault.offset && (await this.#mendAt(fault.offset, history, pass))) {
        log.warn("Mended from another copy: {problem}", { problem });
        mendedAt = fault.offset;
      } else {
        unmended.push({ kind: "record", problem });
        if (stopsAtFirst || !(await scanner.skipFault().catch(ignoreBadRead))) break;
        this.#logOffset = scanner.position;
      }
    }
    return unmended;
  }

  async #firstFault(scanner: LogScanner, { segments, pace }: CheckPass): Promise<Fault | undefined> {
    try {
      for await (const records of scanner.records(segments.end)) {
        this.#logOffset = scanner.position;
        await pace(records.reduce((sum, { size }) => sum + size, 0));
      }
      return scanner.fault;
    } catch (error) {
      ignoreBadRead(error);
      return { offset: scanner.position, reason: messageOf(error) };
    } finally {
      this.#logOffset = scanner.position;
    }
  }

  /** Two logs hold the same bytes for as far as their histories agree, so another's sound records can be written over these. */
  async #mendAt(offset: number, history: EpochHistory, pass: CheckPass): Promise<boolean> {
    const { segments, signal } = pass;
    const { file: path, position } = locate(segments, offset);
    for (const source of pass.otherLogs()) {
      const other = await source(offset).catch(() => undefined);
      signal.throwIfAborted();
      if (!other) continue;
      const sharedTo = divergenceOffset({ epochs: history.epochs, end: segments.end }, other) ?? 0;
      const shared = other.bytes.subarray(0, Math.max(0, sharedTo - offset));
      const sound = new LogScanner(this.#disk, segments, offset, foreignTest(history.foreign)).soundPart(
        shared,
      );
      if (sound.length === 0) continue;
      await withFile(this.#disk, path, "write", (file) =>
        file.write(sound, position).then(() => file.sync()),
      );
      return true;
    }
    return false;
  }

  async #checkArchive({ otherArchives, pace }: CheckPass): Promise<Unmended[]> {
    const [disk, directory] = [this.#disk, this.#paths.archive];
    const unmended: Unmended[] = [];
    for (const entry of await filesIn(disk, directory)) {
      const file = new FrameFile(disk, directory, entry);
      if (file.name <= this.#lastFile) continue;
      let damagedAt: number | undefined;
      for await (const { position, length, frame } of file.pieces()) {
        if (!frame) damagedAt ??= position;
        await pace(length);
      }
      // The cleaner may have replaced the file meanwhile.
      const isDamaged = async (): Promise<boolean> =>
        damagedAt !== undefined && Boolean(await disk.stat(file.path));
      if (
        (await isDamaged()) &&
        !(await mendFromAny(disk, directory, entry, otherArchives())) &&
        (await isDamaged())
      )
        unmended.push({ kind: "file", problem: `${file.path} is damaged at byte ${damagedAt}` });
      this.#lastFile = file.name;
    }
    return unmended;
  }
}

/** A segment that has gone, or a bad sector. */
function ignoreBadRead(error: unknown): false {
  if (hasCode(error, "ENOENT", "EIO")) return false;
  throw error;
}
