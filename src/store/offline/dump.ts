import { ArchiveDamage } from "../archive/frames.ts";
import { pathsOf } from "../directory.ts";
import { explainFailure } from "../disk/files.ts";
import { realDisk } from "../disk/real-disk.ts";
import type { Host, StoredRecord } from "../format/record.ts";
import { ARCHIVE_FORMAT, versionIn } from "../format/version.ts";
import { damage } from "../log/scanner.ts";
import { archiveOf } from "./archive-repair.ts";
import { ArchiveWalk } from "./archive-walk.ts";
import { readStore } from "./stopped-store.ts";
import { LogWalk } from "./walk.ts";

/** As Java prints an address: an IPv6 one in full, with no run of zeros left out. */
function hostText({ address, port }: Host): string {
  if (address.length === 4) return `${address.join(".")}:${port}`;
  const groups = Array.from({ length: 8 }, (_, group) =>
    Buffer.from(address)
      .readUInt16BE(group * 2)
      .toString(16),
  );
  return `[${groups.join(":")}]:${port}`;
}

/** A record under RocketMQ's names for its fields. */
function dumped(record: StoredRecord): object {
  return {
    commitLogOffset: record.logOffset,
    size: record.size,
    topic: record.topic,
    queueId: record.queueId,
    queueOffset: record.queueOffset,
    flag: record.flag,
    sysFlag: record.sysFlag,
    bornTimestamp: record.bornAt,
    bornHost: hostText(record.bornHost),
    storeTimestamp: record.storedAt,
    storeHost: hostText(record.storeHost),
    reconsumeTimes: record.reconsumeTimes,
    preparedTransactionOffset: record.preparedOffset,
    bodyCRC: record.bodyChecksum,
    bodyBase64: Buffer.from(record.sentBody).toString("base64"),
    ...(record.attachmentBytes !== undefined && { attachment: record.attachment }),
    properties: Object.fromEntries([...record.properties].sort(([a], [b]) => (a < b ? -1 : 1))),
    offsetMsgId: record.offsetId,
  };
}

/**
 * Every sound record of a store: the archive's, a file and then a queue at a time, and then the log's, oldest first, up
 * to where recovery would end it. Hidden records are among them. It takes no lock and changes nothing.
 * It reads on past damage, and then throws for the first that it met.
 */
export async function* dumpRecords(directory: string): AsyncGenerator<object> {
  const paths = pathsOf(directory);
  try {
    const store = await readStore(realDisk, paths);
    const archive = new ArchiveWalk(store);
    if (versionIn(store.survey.format) >= ARCHIVE_FORMAT) {
      // Only the log's end tells which files the archive has.
      const ahead = new LogWalk(store);
      for await (const _ of ahead.records());
      for await (const records of archive.records(await archiveOf(store, ahead)))
        yield* records.filter(({ logOffset }) => logOffset < store.survey.segments.start).map(dumped);
    }
    const walk = new LogWalk(store);
    for await (const records of walk.records()) yield* records.map(dumped);
    const [fault] = archive.faults;
    if (fault) throw new ArchiveDamage(fault.file, fault.position, fault.reason);
    if (walk.damage[0]) throw damage(store.survey.segments, walk.damage[0]);
  } catch (error) {
    throw explainFailure(error);
  }
}
