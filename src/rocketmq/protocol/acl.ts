/** RocketMQ's signatures, and what each account may do. */

import { createHmac, randomUUID, timingSafeEqual } from "node:crypto";
import type { Account, Accounts, Permission, Permissions } from "../../access/accounts.ts";
import { quote } from "../../runtime/errors.ts";
import { ownerOf, RETRY_PREFIX } from "../../store/format/topics.ts";
import { RESPONSE, Refusal } from "./codes.ts";
import type { Frame } from "./frame.ts";

const EVERYTHING: Permissions = { named: new Map(), otherwise: ["PUB", "SUB"] };
const NOTHING: Permissions = { named: new Map(), otherwise: [] };
/** Stands in for the secret of an account that does not exist, so that both take the same time. */
const NO_SECRET = randomUUID();

export class Rights {
  static readonly ALL: Rights = new Rights("", { isAdmin: true, topics: EVERYTHING, groups: EVERYTHING });
  static readonly NONE: Rights = new Rights("", { isAdmin: false, topics: NOTHING, groups: NOTHING });
  readonly accessKey: string;
  readonly #isAdmin: boolean;
  readonly #topics: Permissions;
  readonly #groups: Permissions;

  constructor(accessKey: string, { isAdmin, topics, groups }: Omit<Account, "secret">) {
    // As in RocketMQ, an admin account is restricted only if it lists topics or groups.
    const isFree = isAdmin && topics.named.size + groups.named.size === 0;
    this.accessKey = accessKey;
    this.#isAdmin = isAdmin;
    this.#topics = isFree ? EVERYTHING : topics;
    this.#groups = isFree ? EVERYTHING : groups;
  }

  /** A retry topic has the permissions of its group. */
  may(permission: Permission, topic: string): boolean {
    return topic.startsWith(RETRY_PREFIX)
      ? this.mayUseGroup(ownerOf(topic) as string)
      : allows(this.#topics, permission, topic);
  }

  checkTopic(permission: Permission, topic: string): string {
    if (this.may(permission, topic)) return topic;
    throw this.#refusal(`${permission} on the topic ${quote(topic)}`);
  }

  /** For requests that both producers and consumers make: either permission is enough. */
  checkEither(topic: string): string {
    return this.may("PUB", topic) ? topic : this.checkTopic("SUB", topic);
  }

  mayUseGroup(group: string): boolean {
    return allows(this.#groups, "SUB", group);
  }

  checkGroup(group: string): string {
    if (this.mayUseGroup(group)) return group;
    throw this.#refusal(`SUB on the group ${quote(group)}`);
  }

  checkAdmin(): void {
    if (!this.#isAdmin) throw this.#refusal("admin");
  }

  #refusal(right: string): Refusal {
    const remark = `The account ${quote(this.accessKey)} lacks ${right}; grant it in the ACL file`;
    return new Refusal(RESPONSE.noPermission, remark);
  }
}

function allows({ named, otherwise }: Permissions, permission: Permission, name: string): boolean {
  return (named.get(name) ?? otherwise).includes(permission);
}

export function authenticate(accounts: Accounts, request: Frame): Rights | Refusal {
  const { AccessKey, Signature, SecurityToken, _UNIQUE_KEY_QUERY } = request.fields;
  if (AccessKey === undefined || Signature === undefined)
    return new Refusal(RESPONSE.noPermission, "The request is not signed; give the client an access key");
  const account = accounts.get(AccessKey);
  const given = Buffer.from(Signature);
  const matchesWithout = (unsigned?: string): boolean => {
    const expected = Buffer.from(signatureOf(request, account?.secret ?? NO_SECRET, unsigned));
    return given.length === expected.length && timingSafeEqual(given, expected);
  };
  const isSigned =
    matchesWithout() ||
    // Go's client leaves the first of these fields unsigned, and Java before 4.9.4 the second.
    (SecurityToken !== undefined && matchesWithout("SecurityToken")) ||
    (_UNIQUE_KEY_QUERY !== undefined && matchesWithout("_UNIQUE_KEY_QUERY"));
  if (isSigned && account) return new Rights(AccessKey, account);
  return new Refusal(
    RESPONSE.noPermission,
    "The signature is wrong; check the access key and the secret key",
  );
}

function signatureOf({ fields, body }: Frame, secret: string, unsigned: string | undefined): string {
  const names = Object.keys(fields).filter((name) => name !== "Signature" && name !== unsigned);
  const values = names.sort().map((name) => fields[name]);
  return createHmac("sha1", secret).update(values.join("")).update(body).digest("base64");
}
