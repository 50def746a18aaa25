/** RocketMQ's accounts, as plain data. Its protocol checks signatures and requests against them. */
export type Permission = "PUB" | "SUB";

export interface Permissions {
  readonly named: ReadonlyMap<string, readonly Permission[]>;
  readonly otherwise: readonly Permission[];
}

export interface Account {
  readonly secret: string;
  readonly isAdmin: boolean;
  readonly topics: Permissions;
  readonly groups: Permissions;
}

/** By access key. */
export type Accounts = ReadonlyMap<string, Account>;
