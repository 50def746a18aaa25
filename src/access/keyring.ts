/** The tokens that a broker takes. Knows nothing of HTTP. */
import { hash, randomUUID } from "node:crypto";
import { BrokerError, quote } from "../runtime/errors.ts";
import { Grant } from "./grant.ts";
import { readSettingFile } from "./setting-file.ts";
import { parseTokenFile } from "./token-file.ts";

export class Keyring {
  /**
   * Only salted digests are kept and compared. A caller cannot work out the digest of a guess, so the time that a
   * look-up takes says nothing of how near the guess was.
   */
  readonly #salt = randomUUID();
  readonly #grants = new Map<string, Grant>();

  constructor(token: string | undefined, file: string | undefined) {
    const grants =
      file === undefined ? new Map<string, Grant>() : parseTokenFile(readSettingFile("token", file), file);
    if (token !== undefined && grants.has(token)) {
      throw new BrokerError("invalid_setting", {
        problem: `The token of --token, which has all rights, is also in the token file ${quote(file)}`,
        remedy: "keep it in one of the two, and see whether KEELMQ_TOKEN is set",
      });
    }
    if (token !== undefined) grants.set(token, new Grant());
    for (const [text, grant] of grants) this.#grants.set(this.#digest(text), grant);
  }

  get isEmpty(): boolean {
    return this.#grants.size === 0;
  }

  find(token: string): Grant | undefined {
    return this.#grants.get(this.#digest(token));
  }

  #digest(token: string): string {
    return hash("sha256", this.#salt + token, "base64");
  }
}
