import type { StoredRecord } from "../../store/format/record.ts";
import { CONTROL_TOPIC, isControlTopic } from "../../store/format/topics.ts";
import { ARCHIVE_FORMAT } from "../../store/format/version.ts";
import { NO_OFFSETS, type OffsetRanges } from "../../store/queues/offset-ranges.ts";
import { visibleOffsets } from "../../store/reading/sizes.ts";
import type { Advice, ArchiveKeeper, KeptKeys } from "../../store/retention/keeper.ts";
import type { Timers } from "../deferred/timers.ts";
import { rewriteErrors } from "../groups/error-texts.ts";
import { isReportWanted } from "../groups/reports.ts";
import type { Losses } from "../losses.ts";
import { holdsKey, keptKeysOf } from "../sending/kept-keys.ts";
import { NO_POLICY, type Rules } from "../topics/policy.ts";
import { adviseOnFullStore } from "./advice.ts";
import type { Expirer, ExpirerParts } from "./expirer.ts";
import { heldLogOffsets, wantedOffsets } from "./wanted.ts";

export interface KeeperParts extends ExpirerParts {
  readonly expirer: Expirer;
  readonly timers: Timers;
  readonly losses: Losses;
}

/** Answers the store's cleaner, by the rule in wanted.ts. */
export class BrokerKeeper implements ArchiveKeeper {
  readonly #parts: KeeperParts;
  readonly #dedupWindowMs: number;

  constructor(parts: KeeperParts, dedupWindowMs: number) {
    this.#parts = parts;
    this.#dedupWindowMs = dedupWindowMs;
  }

  get hidesEarly(): boolean {
    const { state, store } = this.#parts;
    for (const { policy, purgedAtOffset } of state.topics)
      if (policy !== NO_POLICY || purgedAtOffset > store.log.start) return true;
    return false;
  }

  get heldBytes(): number {
    return this.#parts.quota.usedBytes;
  }

  /** A store gets an archive only once it has something to keep in one. Until it can, the segment stays. */
  async beforeTrim(start: number, expired: boolean): Promise<boolean> {
    const { store, losses, timers, expirer } = this.#parts;
    await losses.writeOff();
    // Timers are found through their queue, which shows only what has been acknowledged.
    await store.acknowledge();
    if (!expired && (await this.#isDroppingFutile(start))) return false;
    if (!store.format.hasArchive) {
      const wantsSome = await this.#hasMessages(
        start,
        (visible, wanted) => visible.minus(wanted).size < visible.size,
      );
      if (!wantsSome && !this.#holdsBelow(start) && (await timers.endBelow(start))) {
        await expirer.beforeDeleting(start);
        return true;
      }
      if (!(await store.format.raise(ARCHIVE_FORMAT))) return false;
    }
    await expirer.hideBelow(start, expired);
    return true;
  }

  async hideExpired(): Promise<void> {
    await this.#parts.store.acknowledge();
    await this.#parts.expirer.hideExpired();
  }

  async beforeRetire(start: number): Promise<void> {
    const { losses, timers, expirer } = this.#parts;
    await losses.writeOff();
    await timers.forgetOrphans();
    await expirer.pinBelow(start);
  }

  heldLogOffsets(): number[] {
    return heldLogOffsets(this.#parts.state);
  }

  async wantsParked(record: StoredRecord): Promise<boolean> {
    const { state, timers } = this.#parts;
    if (record.topic === CONTROL_TOPIC.report) return isReportWanted(this.#parts, record);
    const isWaiting =
      record.topic === CONTROL_TOPIC.timer
        ? await timers.isPending(record)
        : state.transactions.open.get(record.id)?.logOffset === record.logOffset;
    return isWaiting || holdsKey(this.#parts, record, this.#dedupWindowMs);
  }

  keptKeysOf(topic: string): KeptKeys | undefined {
    return keptKeysOf(this.#parts, topic);
  }

  beforeScrub(): Promise<void> {
    return rewriteErrors(this.#parts);
  }

  adviseOnFullStore(): Promise<Advice | undefined> {
    return adviseOnFullStore(this.#parts);
  }

  /** To archive the messages below an offset that may not be dropped makes room only if there are others that may. */
  async #isDroppingFutile(start: number): Promise<boolean> {
    const droppable = (visible: OffsetRanges, wanted: OffsetRanges, rules: Rules): OffsetRanges =>
      !rules.isDroppable ? NO_OFFSETS : rules.keepsUnconsumed ? visible.minus(wanted) : visible;
    return (
      (await this.#hasMessages(start, (...given) => droppable(...given).size < given[0].size)) &&
      !(await this.#hasMessages(this.#parts.store.log.end, (...given) => !droppable(...given).isEmpty))
    );
  }

  #holdsBelow(start: number): boolean {
    const { state } = this.#parts;
    return (
      (this.heldLogOffsets()[0] ?? start) < start ||
      state.transactions.saved.some(({ logOffset }) => logOffset < start)
    );
  }

  /** Whether `test` holds for some queue's visible offsets in the log below `end`, and those that its groups want. */
  async #hasMessages(
    end: number,
    test: (visible: OffsetRanges, wanted: OffsetRanges, rules: Rules) => boolean,
  ): Promise<boolean> {
    const { store, state, journal } = this.#parts;
    const inLog = [...store.queues].filter(
      (queue) => !isControlTopic(queue.topic) && queue.reachesBelow(end),
    );
    for (const [topic, queues] of Map.groupBy(inLog, (queue) => queue.topic)) {
      const [groups, rules] = [state.groups.ofTopic(topic), journal.rulesOf(topic)];
      const wantedOf = wantedOffsets(groups, rules);
      for (const queue of queues) {
        const holdsBelow = (offset: number): boolean =>
          test(
            visibleOffsets(queue, offset).within(queue.logMinOffset, offset),
            wantedOf(queue.queueId).possibly,
            rules,
          );
        // Asking of the whole queue first mostly spares a search of its files.
        if (holdsBelow(queue.nextOffset) && holdsBelow(await queue.firstFrom(end))) return true;
      }
    }
    return false;
  }
}
