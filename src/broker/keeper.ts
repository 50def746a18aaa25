import type { MessageStore } from "../store/message-store.ts";
import type { Keeper } from "../store/retention/cleaner.ts";
import type { Timers } from "./deferred/timers.ts";
import type { Transactions } from "./deferred/transactions.ts";
import type { GroupExpiry } from "./groups/expiry.ts";
import type { Losses } from "./losses.ts";

export interface KeeperParts {
  readonly store: MessageStore;
  readonly timers: Timers;
  readonly transactions: Transactions;
  readonly losses: Losses;
  readonly expiry: GroupExpiry;
}

/** Tells the cleaner which segments `keepUnconsumed` holds back, and copies forward what must outlive a segment. */
export function keeperOf({ store, timers, transactions, expiry, losses }: KeeperParts): Keeper {
  return {
    async beforeTrim(start) {
      await losses.writeOff();
      if (await expiry.holdsBack(start)) return false;
      // Timers are found through their queue, which shows only what has been acknowledged.
      await store.acknowledge();
      await timers.copyForward(start);
      await transactions.copyForward(start);
      // Asked again, as a group may have been made or moved meanwhile.
      return (await expiry.copyForward(start)) && !(await expiry.holdsBack(start));
    },
    afterTrim: () => expiry.countAllExpired(),
  };
}
