import { pathsOf } from "../directory.ts";
import { explainFailure } from "../disk/files.ts";
import { realDisk } from "../disk/real-disk.ts";
import type { Host, StoredRecord } from "../format/record.ts";
import { damage } from "../log/scanner.ts";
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
    bodyBase64: Buffer.from(record.body).toString("base64"),
    properties: Object.fromEntries([...record.properties].sort(([a], [b]) => (a < b ? -1 : 1))),
    offsetMsgId: record.offsetId,
  };
}

/**
 * Every sound record in a store's log, oldest first, up to where recovery would end it. It takes no lock and
 * changes nothing. It reads on past damage, and then throws for the first that it met.
 */
export async function* dumpRecords(directory: string): AsyncGenerator<object> {
  const paths = pathsOf(directory);
  try {
    const store = await readStore(realDisk, paths);
    const walk = new LogWalk(store);
    for await (const records of walk.records()) yield* records.map(dumped);
    if (walk.damage[0]) throw damage(store.survey.segments, walk.damage[0]);
  } catch (error) {
    throw explainFailure(error);
  }
}
