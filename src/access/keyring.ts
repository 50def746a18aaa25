/** The tokens that a broker takes. Knows nothing of HTTP. */
import { hash, randomUUID } from "node:crypto";
import { BrokerError, quote } from "../runtime/errors.ts";
import { Grant } from "./grant.ts";
import type { Holder } from "./grant-lines.ts";
import { readSettingFile } from "./setting-file.ts";
import { signerIdIn, TicketSigner } from "./tickets.ts";
import { parseTokenFile } from "./token-file.ts";

export interface Key extends Holder {
  readonly tickets: TicketSigner;
}

/** It never changes. A reload makes another. */
export class Keyring {
  /**
   * Only salted digests are kept and compared. A caller cannot work out the digest of a guess, so the time that a
   * look-up takes says nothing of how near the guess was.
   */
  readonly #salt = randomUUID();
  readonly #byDigest = new Map<string, Key>();
  readonly #bySignerId = new Map<string, Key>();

  constructor(token: string | undefined, file: string | undefined) {
    const holders =
      file === undefined ? new Map<string, Holder>() : parseTokenFile(readSettingFile("token", file), file);
    if (token !== undefined && holders.has(token)) {
      throw new BrokerError("invalid_setting", {
        problem: `The token of --token, which has all rights, is also in the token file ${quote(file)}`,
        remedy: "keep it in one of the two, and see whether KEELMQ_TOKEN is set",
      });
    }
    if (token !== undefined) holders.set(token, { grant: new Grant(), label: "the token of --token" });
    for (const [text, holder] of holders) {
      const key = { ...holder, tickets: new TicketSigner(text) };
      this.#byDigest.set(this.#digest(text), key);
      this.#bySignerId.set(key.tickets.id, key);
    }
  }

  get size(): number {
    return this.#byDigest.size;
  }

  find(token: string): Key | undefined {
    return this.#byDigest.get(this.#digest(token));
  }

  /** The key that a ticket claims to be signed by. The signature is still to be checked. */
  findSigner(ticket: string): Key | undefined {
    return this.#bySignerId.get(signerIdIn(ticket));
  }

  /** The key that the same token has here, for a key of this keyring or an earlier one. */
  successorOf(key: Key): Key | undefined {
    return this.#bySignerId.get(key.tickets.id);
  }

  #digest(token: string): string {
    return hash("sha256", this.#salt + token, "base64");
  }
}
