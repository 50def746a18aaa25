/** Reads RocketMQ's plain_acl.yml. Any value may be a secret in the wrong place, so no message quotes one. */
import * as v from "valibot";
import { parseDocument } from "yaml";
import { BrokerError, quote } from "../runtime/errors.ts";
import { logger } from "../runtime/logging.ts";
import type { Account, Accounts, Permission } from "./accounts.ts";
import { readSettingFile } from "./setting-file.ts";

const log = logger("access");

/** The secret of both accounts in the file that RocketMQ ships. */
const SAMPLE_SECRET = "12345678";
/** How YAML writes no value. The failsafe schema leaves these as text. */
const BLANKS: readonly unknown[] = [null, "", "~", "null"];
const PERMISSION = /^(DENY|ANY|(PUB|SUB)(\s*\|\s*(PUB|SUB))?)$/i;
const CHOICES = "DENY, PUB, SUB or PUB|SUB";

const text = v.pipe(v.string("must be text"), v.nonEmpty("is empty"));

/** A key with no value counts as left out. */
function orBlank<T>(schema: v.GenericSchema<unknown, T>, otherwise: unknown): v.GenericSchema<unknown, T> {
  const filled = v.transform((value: unknown) => (BLANKS.includes(value) ? otherwise : value));
  return v.optional(v.pipe(v.unknown(), filled, schema), "") as v.GenericSchema<unknown, T>;
}

function permissionsOf(words: string): Permission[] {
  return (["PUB", "SUB"] as const).filter((each) => new RegExp(`${each}|ANY`, "i").test(words));
}

const permission = orBlank(
  v.pipe(text, v.regex(PERMISSION, `must be ${CHOICES}`), v.transform(permissionsOf)),
  "DENY",
);

const named = orBlank(
  v.pipe(
    v.array(
      v.pipe(
        text,
        v.transform((line) => line.split("=").map((part) => part.trim())),
        v.check(
          (parts) => parts.length === 2 && PERMISSION.test(parts[1] as string),
          `must be a name, = and ${CHOICES}`,
        ),
      ),
      "must be a list",
    ),
    v.transform((pairs) => new Map(pairs.map(([name = "", words = ""]) => [name, permissionsOf(words)]))),
  ),
  [],
);

/** Whether any is listed. RocketMQ asks no signature of these addresses, so ignoring them lets nobody more in. */
const addresses = orBlank(
  v.pipe(
    v.union([v.string(), v.array(v.unknown())], "must be an address or a list"),
    v.transform(({ length }) => length > 0),
  ),
  [],
);

const SHAPE = "is missing, misspelt or not a mapping";
const FILE = v.strictObject(
  {
    globalWhiteRemoteAddresses: addresses,
    dataVersion: v.optional(v.unknown()),
    accounts: v.pipe(
      v.array(
        v.strictObject(
          {
            accessKey: text,
            secretKey: text,
            whiteRemoteAddress: addresses,
            admin: orBlank(
              v.pipe(text, v.toLowerCase(), v.picklist(["true", "false"], "must be true or false")),
              "false",
            ),
            defaultTopicPerm: permission,
            defaultGroupPerm: permission,
            topicPerms: named,
            groupPerms: named,
          },
          SHAPE,
        ),
        "must be a list",
      ),
      v.nonEmpty("is empty"),
    ),
  },
  SHAPE,
);

/** `mustProtect` says that the port may not be left open to whoever reaches it. */
export function readAclFile(file: string, mustProtect = false): Accounts {
  const refuse = (problem: string, remedy: string): BrokerError =>
    new BrokerError("invalid_setting", { problem: `The ACL file ${quote(file)} ${problem}`, remedy });
  const source = readSettingFile("ACL", file);
  if (/[\0\ufffd]/.test(source)) throw refuse("is not UTF-8, and may be UTF-16", "save it as UTF-8");
  // With this schema a secret such as 00123456 stays the text that it is.
  const document = parseDocument(source, { schema: "failsafe" });
  const [fault] = document.errors;
  if (fault)
    throw refuse(`is not valid YAML at line ${fault.linePos?.[0].line} (${fault.code})`, "correct it");
  let content: unknown;
  try {
    content = document.toJS();
  } catch {
    throw refuse("is not valid YAML, as a value starts with a * and is no alias", "put that value in quotes");
  }
  const result = v.safeParse(FILE, content ?? {}, { abortEarly: true });
  if (!result.success) {
    const [issue] = result.issues;
    // A line that lost the space after its colon is one long key, with the secret in it.
    const where = v.getDotPath(issue)?.replace(/[^\w.].*/s, "") ?? "its top";
    throw refuse(`is not valid: ${where} ${issue.message}`, "correct that entry");
  }
  const accounts = new Map<string, Account>();
  for (const [index, account] of result.output.accounts.entries()) {
    const { accessKey, secretKey, admin, topicPerms, groupPerms } = account;
    if (accounts.has(accessKey)) throw refuse(`repeats an accessKey at accounts.${index}`, "give each once");
    const topics = { named: topicPerms, otherwise: account.defaultTopicPerm };
    const groups = { named: groupPerms, otherwise: account.defaultGroupPerm };
    accounts.set(accessKey, { secret: secretKey, isAdmin: admin === "true", topics, groups });
  }

  const { globalWhiteRemoteAddresses, accounts: listed } = result.output;
  const listsAddresses = globalWhiteRemoteAddresses || listed.some((each) => each.whiteRemoteAddress);
  const sampleAt = listed.findIndex(({ secretKey }) => secretKey === SAMPLE_SECRET);
  if (sampleAt >= 0) {
    const problem = `gives accounts.${sampleAt} the secretKey of RocketMQ's sample file, so anyone can sign as it`;
    const remedy = "give each account a secret of its own";
    // The sample lists addresses. A file that lists none may be in use already, and must keep working.
    if (mustProtect && listsAddresses)
      throw refuse(problem, `${remedy}, or add --insecure if the network is trusted`);
    log.warn("The ACL file {file} {problem}; {remedy}", { file: quote(file), problem, remedy });
  }
  if (listsAddresses) {
    log.warn(
      "The ACL file {file} lists addresses that RocketMQ lets in without a signature. keelmq ignores globalWhiteRemoteAddresses and whiteRemoteAddress, so give the clients there an access key",
      { file: quote(file) },
    );
  }
  return accounts;
}
