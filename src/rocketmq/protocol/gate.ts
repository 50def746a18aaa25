/** Holds the accounts in force, and knows which connections have signed as which. */
import { isDeepStrictEqual } from "node:util";
import type { Accounts } from "../../access/accounts.ts";
import type { Caller } from "../../access/audit.ts";
import { quote } from "../../runtime/errors.ts";
import { authenticate, Rights } from "./acl.ts";
import { Refusal } from "./codes.ts";
import type { Connection } from "./connection.ts";
import type { Frame } from "./frame.ts";

export class Gate {
  /** With none, nothing is checked. */
  #accounts: Accounts | undefined;
  readonly #accessKeys = new WeakMap<Connection, Set<string>>();

  constructor(accounts: Accounts | undefined) {
    this.#accounts = accounts;
  }

  admit(request: Frame, connection: Connection): Rights | Refusal {
    if (!this.#accounts) return Rights.ALL;
    const signed = authenticate(this.#accounts, request);
    if (signed instanceof Refusal) return signed;
    const accessKeys = this.#accessKeys.get(connection) ?? new Set();
    this.#accessKeys.set(connection, accessKeys.add(signed.accessKey));
    return signed;
  }

  /** Who a request says that it is from. An unknown access key is left out, as it may be a secret in the wrong place. */
  callerOf({ fields: { AccessKey = "" } }: Frame, { peerAddress }: Connection): Caller {
    return {
      credential: this.#accounts?.has(AccessKey) ? `the account ${quote(AccessKey)}` : undefined,
      address: peerAddress.replace(/:\d+$/, ""),
    };
  }

  /**
   * Closes the connections that have signed as an account which is now gone or different, since their waiting pulls,
   * their locks and their places in groups rest on the old rights.
   */
  replace(accounts: Accounts, connections: Iterable<Connection>): void {
    const changed = new Set<string>();
    for (const [accessKey, account] of this.#accounts ?? [])
      if (!isDeepStrictEqual(account, accounts.get(accessKey))) changed.add(accessKey);
    this.#accounts = accounts;
    for (const connection of connections)
      if (this.#accessKeys.get(connection)?.isDisjointFrom(changed) === false) connection.close();
  }
}
