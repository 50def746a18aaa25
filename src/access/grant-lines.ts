/**
 * The lines of the token file and of the key file: a credential, then `[rights] [topics] [groups=GROUPS] [name=NAME]`.
 * Any word of a line may be a secret in the wrong place, so no message here quotes one.
 */
import { isName } from "../api/names.ts";
import { BrokerError } from "../runtime/errors.ts";
import { logger } from "../runtime/logging.ts";
import { Grant, type GrantedRight, RIGHTS } from "./grant.ts";

const log = logger("access");

/**
 * A token or a topic that is spelt like a right is most likely a slip. For these rights it is refused. For the others
 * it is only warned of, since files that were written before those rights existed must keep their meaning.
 */
export const RESERVED: readonly string[] = ["send", "consume", "admin"];
const OPTION = /^\w+=/;
const HOLDER_NAME = /^[\w.@-]{1,64}$/;

/** Whoever has a token or an access key. */
export interface Holder {
  readonly grant: Grant;
  /** What the log calls the credential. */
  readonly label: string;
}

/** Reports on one line. */
interface Complaints {
  refuse(problem: string, remedy: string): BrokerError;
  warn(problem: string, remedy: string): void;
}

/** A line that is neither blank nor all comment. */
export interface Line extends Complaints {
  readonly number: number;
  readonly words: readonly string[];
}

/** How one kind of file differs from the other. */
interface Form {
  /** What comes before the rights, in words and as a placeholder. */
  readonly kind: string;
  readonly start: string;
  readonly takesGroups: boolean;
}

/** `file` is as messages call it. */
export function linesOf(text: string, file: string): Line[] {
  return text.split(/\r\n|\r|\n/).flatMap((line, index) => {
    const complaints = complaintsAbout(`Line ${index + 1} of ${file}`);
    if (line.includes("\0"))
      throw complaints.refuse("is not UTF-8, and may be UTF-16", "save the file as UTF-8");
    const words = wordsOf(line);
    return words[0] ? [{ number: index + 1, words, ...complaints }] : [];
  });
}

/** Reads the words that follow the credential. */
export function termsIn(
  words: readonly string[],
  line: Line,
  form: Form,
): { grant: Grant; name: string | undefined } {
  const optionsAt = words.findIndex((word) => OPTION.test(word));
  const end = optionsAt === -1 ? words.length : optionsAt;
  const { name, groups } = optionsIn(words.slice(end), line, form);
  return { name, grant: grantIn(words.slice(0, end), groups, line, form) };
}

function wordsOf(line: string): string[] {
  return line
    .replace(/(^|\s)#.*/s, "")
    .trim()
    .split(/\s+/);
}

function complaintsAbout(line: string): Complaints {
  return {
    refuse: (problem, remedy) =>
      new BrokerError("invalid_setting", { problem: `${line} ${problem}`, remedy }),
    warn: (problem, remedy) => log.warn("{line} {problem}; {remedy}", { line, problem, remedy }),
  };
}

function grantIn(
  words: string[],
  groups: string[] | undefined,
  { refuse, warn }: Complaints,
  { kind, start }: Form,
): Grant {
  const [rightList, ...topicLists] = commaLists(words);
  const rights = rightList ? rightList.toLowerCase().split(",") : RIGHTS;
  if (!rights.every(isRight)) {
    throw refuse(
      `has an unknown right after its ${kind}`,
      `write ${start} RIGHTS TOPICS, with rights from read, monitor, send, consume and admin joined by commas`,
    );
  }
  const firstTopic = topicLists[0]?.toLowerCase() ?? "";
  if (topicLists.length > 1 || isRight(firstTopic)) {
    const problem = "has a space where a comma may be meant";
    const remedy = `write it like ${start} send,consume orders,logs-*; for a topic named like a right, add a comma after it`;
    const hasOnlyReservedRights = rights.every((right) => RESERVED.includes(right));
    if (topicLists.length > 1 || RESERVED.includes(firstTopic) || !hasOnlyReservedRights)
      throw refuse(problem, remedy);
    warn(problem, remedy);
  }
  const topics = topicLists[0]?.replace(/,$/, "").split(",");
  for (const [subject, patterns] of Object.entries({ topic: topics, group: groups })) {
    if (patterns && !patterns.every((each) => each === "*" || isName(each.replace(/\*$/, ""))))
      throw refuse(`has a ${subject} that cannot be one`, "use A-Z a-z 0-9 _ - and, only at the end, a *");
  }
  const grant = new Grant(rights, topics, groups);
  if (rightList && rights.includes("monitor") && !grant.coversAll) {
    throw refuse(
      "holds monitor to some topics or groups, but status and metrics tell of them all",
      "give monitor a token of its own",
    );
  }
  return grant;
}

function optionsIn(
  words: string[],
  { refuse }: Complaints,
  { takesGroups }: Form,
): { name?: string; groups?: string[] } {
  const options: { name?: string; groups?: string[] } = {};
  for (const word of commaLists(words).filter(Boolean)) {
    const [, key = "", value = ""] = /^(\w+)=(.*)$/.exec(word) ?? [];
    const option = key.toLowerCase();
    if (option !== "name" && !(option === "groups" && takesGroups)) {
      throw refuse(
        "has an unknown option, or another word after an option",
        `end the line like ${takesGroups ? "groups=billing,mail-* " : ""}name=shop, with no space around the =`,
      );
    }
    if (option in options) throw refuse(`gives ${option}= twice`, "give it once");
    if (option === "groups") options.groups = value.split(",");
    else if (HOLDER_NAME.test(value)) options.name = value;
    else throw refuse("has a name that cannot be one", "use 1 to 64 of A-Z a-z 0-9 _ - . @");
  }
  return options;
}

/** Joins the words that a comma links. */
function commaLists(words: string[]): string[] {
  return words.join(" ").replace(/ ?, ?/g, ",").split(" ");
}

export function isRight(word: string): word is GrantedRight {
  return (RIGHTS as readonly string[]).includes(word);
}
