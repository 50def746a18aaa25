/** SQS's access keys. A signature is checked with the secret itself, so unlike a token it is kept whole. */
import { BrokerError, quote } from "../runtime/errors.ts";
import { type Holder, isRight, type Line, linesOf, termsIn } from "./grant-lines.ts";
import { readSettingFile } from "./setting-file.ts";

/** A signature's credential is split at slashes and commas, so an id can have neither. */
const KEY_ID = /^[\w.@-]{1,128}$/;
const PRINTABLE = /^[!-~]+$/;
/** In a secret these are more likely to be left over from another format. Such a key would never verify. */
const QUOTE_OR_SEPARATOR = /["'`,;]/;
const LEAST_SAFE_SECRET_LENGTH = 16;
/** The starts of AWS's own files: `~/.aws/credentials`, a shell's variables, and the console's CSV. */
const AWS_FORMAT = /^(\[|(export |set )?aws_\w+ ?=|"?(user name|access key id)\b)/i;
const HEADING = /^(aws_)?access[_-]?key[_-]?id (aws_)?secret([_-]?(access[_-]?)?key)?( |$)/i;
const KEY_FORM = { kind: "secret", start: "ACCESS_KEY_ID SECRET", takesGroups: false };
const LINE_REMEDY = "write each key on one line, as its id, a space and its secret";

export interface AccessKey extends Holder {
  readonly id: string;
  readonly secret: string;
}

/** By id. */
export type AccessKeys = ReadonlyMap<string, AccessKey>;

/** A line is `ACCESS_KEY_ID SECRET [rights] [topics] [name=NAME]`. */
export function readKeyFile(file: string): AccessKeys {
  const keys = new Map<string, AccessKey>();
  const lines = linesOf(readSettingFile("key", file), `the key file ${quote(file)}`);
  const secrets = new Set(lines.map(({ words }) => words[1]));
  for (const line of lines) {
    checkCredential(line);
    const [id = "", secret = "", ...words] = line.words;
    if (keys.has(id)) throw line.refuse("repeats an earlier key's id", "give each key an id of its own");
    const { name, grant } = termsIn(words.map(withFifoTopics), line, KEY_FORM);
    if (name !== undefined && secrets.has(name))
      throw line.refuse("has a secret as its name, which the log would show", "choose another name");
    if (secret.length < LEAST_SAFE_SECRET_LENGTH)
      line.warn("has a secret short enough to guess", "use the output of `openssl rand -hex 24`");
    const label =
      name === undefined ? `the access key on line ${line.number}` : `the access key ${quote(name)}`;
    keys.set(id, { id, secret, grant, label });
  }
  if (keys.size > 0) return keys;
  throw new BrokerError("invalid_setting", {
    problem: `The key file ${quote(file)} holds no access key`,
    remedy: "add a line with an id of your choice, a space and the output of `openssl rand -hex 24`",
  });
}

function checkCredential({ words, refuse }: Line): void {
  const [id = "", secret] = words;
  const text = words.join(" ");
  if (AWS_FORMAT.test(text)) throw refuse("is in a format of AWS's own tools", LINE_REMEDY);
  // Else a table's heading would be a key with all rights and a secret that anyone knows.
  if (HEADING.test(text)) throw refuse("is a heading", "start it with a #");
  if (!KEY_ID.test(id)) {
    throw refuse(
      "starts with a word that cannot be a key's id",
      `${LINE_REMEDY}; an id is 1 to 128 of A-Z a-z 0-9 _ - . @`,
    );
  }
  if (
    secret === undefined ||
    secret.toLowerCase().split(",").filter(Boolean).every(isRight) ||
    /^name=./i.test(secret)
  )
    throw refuse("has no secret after its id", LINE_REMEDY);
  if (!PRINTABLE.test(secret) || QUOTE_OR_SEPARATOR.test(secret) || /^[=:|]$/.test(secret)) {
    throw refuse(
      "has a second word that cannot be a secret",
      `${LINE_REMEDY}, in ASCII with no quotes, commas or semicolons`,
    );
  }
}

/** People name a FIFO queue as SQS does, and its topic has no dot. */
function withFifoTopics(word: string): string {
  return word.includes("=") ? word : word.replace(/\.fifo(?=,|$)/g, "--fifo");
}
