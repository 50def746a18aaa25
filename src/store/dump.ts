import type { BrokerError } from "../runtime/errors.ts";
import { notAStore, pathsOf } from "./directory.ts";
import { explainFailure } from "./disk/files.ts";
import { realDisk } from "./disk/real-disk.ts";
import type { Host, StoredRecord } from "./format/record.ts";
import { damage, LogScanner } from "./log/scanner.ts";
import { foreignTest, surveyStore } from "./recovery/survey.ts";
import { isDamage } from "./recovery/tail.ts";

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
    if (!(await realDisk.stat(paths.log))) throw notAStore(paths);
    const survey = await surveyStore(realDisk, paths);
    const scanner = new LogScanner(realDisk, survey.chain, survey.chain.start, foreignTest(survey.foreign));
    let firstDamage: BrokerError | undefined;
    let lastStoredAt = 0;
    do {
      for await (const records of scanner.records()) {
        yield* records.map(dumped);
        lastStoredAt = (records.at(-1) as StoredRecord).storedAt;
      }
      if (!scanner.fault || !(await isDamage(realDisk, survey, scanner.fault, lastStoredAt))) break;
      firstDamage ??= damage(survey.chain, scanner.fault);
    } while (await scanner.skipFault());
    if (firstDamage) throw firstDamage;
  } catch (error) {
    throw explainFailure(error);
  }
}
