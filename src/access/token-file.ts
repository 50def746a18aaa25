/** Any word of a line may be a token in the wrong place, so no message here quotes one. */
import * as v from "valibot";
import { isName } from "../api/names.ts";
import { BrokerError, quote } from "../runtime/errors.ts";
import { logger } from "../runtime/logging.ts";
import { Grant, type GrantedRight, RIGHTS } from "./grant.ts";

const log = logger("access");

/** RFC 6750's characters, which a header carries unchanged. */
const TOKEN = /^[\w.~+/-]+=*$/;
const TOKEN_REMEDY = "use only A-Z a-z 0-9 - . _ ~ + / and a final =, as `openssl rand -hex 24` does";

export const tokenText = v.pipe(
  v.string("it must be a string"),
  v.trim(),
  v.regex(TOKEN, `it is empty or has a character that a token cannot; ${TOKEN_REMEDY}`),
);

/**
 * A token or a topic that is spelt like a right is most likely a slip. For these rights it is refused. For the others
 * it is only warned of, since files that were written before those rights existed must keep their meaning.
 */
const RESERVED: readonly string[] = ["send", "consume", "admin"];
const OPTION = /^\w+=/;
const HOLDER_NAME = /^[\w.@-]{1,64}$/;

/** Whoever has a token. */
export interface Holder {
  readonly grant: Grant;
  /** What the log calls the token. */
  readonly label: string;
}

/** Reports on one line. */
interface Complaints {
  refuse(problem: string, remedy: string): BrokerError;
  warn(problem: string, remedy: string): void;
}

/** Each token of a file with its holder. A line is `TOKEN [rights] [topics] [groups=GROUPS] [name=NAME]`. */
export function parseTokenFile(text: string, file: string): Map<string, Holder> {
  const holders = new Map<string, Holder>();
  const lines = text.split(/\r\n|\r|\n/);
  const tokens = new Set(lines.map((line) => wordsOf(line)[0]));
  for (const [index, line] of lines.entries()) {
    const complaints = complaintsAbout(`Line ${index + 1} of the token file ${quote(file)}`);
    const { refuse, warn } = complaints;
    if (line.includes("\0")) throw refuse("is not UTF-8, and may be UTF-16", "save the file as UTF-8");
    const [token, ...words] = wordsOf(line);
    if (!token) continue;
    if (!TOKEN.test(token)) throw refuse("starts with a word that cannot be a token", TOKEN_REMEDY);
    // Else a line that lost its token would let in anyone who presents the word "admin".
    if (RESERVED.includes(token.toLowerCase())) throw refuse("starts with a right", "put the token first");
    if (isRight(token.toLowerCase())) warn("starts with a right, taken as its token", "put the token first");
    if (holders.has(token)) throw refuse("repeats an earlier token", "give each token one line");

    const optionsAt = words.findIndex((word) => OPTION.test(word));
    const { name, groups } = optionsIn(optionsAt === -1 ? [] : words.splice(optionsAt), complaints);
    if (name !== undefined && tokens.has(name))
      throw refuse("has a token as its name, which the log would show", "choose another name");
    holders.set(token, {
      grant: grantIn(words, groups, complaints),
      label: name === undefined ? `the token on line ${index + 1}` : `the token ${quote(name)}`,
    });
  }
  if (holders.size > 0) return holders;
  throw new BrokerError("invalid_setting", {
    problem: `The token file ${quote(file)} holds no token`,
    remedy: "add a line with one, such as the output of `openssl rand -hex 24`",
  });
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

function grantIn(words: string[], groups: string[] | undefined, { refuse, warn }: Complaints): Grant {
  const [rightList, ...topicLists] = commaLists(words);
  const rights = rightList ? rightList.toLowerCase().split(",") : RIGHTS;
  if (!rights.every(isRight)) {
    throw refuse(
      "has an unknown right after its token",
      "write TOKEN RIGHTS TOPICS, with rights from read, monitor, send, consume and admin joined by commas",
    );
  }
  const firstTopic = topicLists[0]?.toLowerCase() ?? "";
  if (topicLists.length > 1 || isRight(firstTopic)) {
    const problem = "has a space where a comma may be meant";
    const remedy =
      "write it like TOKEN send,consume orders,logs-*; for a topic named like a right, add a comma after it";
    const hasOnlyReservedRights = rights.every((right) => RESERVED.includes(right));
    if (topicLists.length > 1 || RESERVED.includes(firstTopic) || !hasOnlyReservedRights)
      throw refuse(problem, remedy);
    warn(problem, remedy);
  }
  const topics = topicLists[0]?.replace(/,$/, "").split(",");
  for (const [kind, patterns] of Object.entries({ topic: topics, group: groups })) {
    if (patterns && !patterns.every((each) => each === "*" || isName(each.replace(/\*$/, ""))))
      throw refuse(`has a ${kind} that cannot be one`, "use A-Z a-z 0-9 _ - and, only at the end, a *");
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

function optionsIn(words: string[], { refuse }: Complaints): { name?: string; groups?: string[] } {
  const options: { name?: string; groups?: string[] } = {};
  for (const word of commaLists(words).filter(Boolean)) {
    const [, key = "", value = ""] = /^(\w+)=(.*)$/.exec(word) ?? [];
    const option = key.toLowerCase();
    if (option !== "name" && option !== "groups") {
      throw refuse(
        "has an unknown option, or another word after an option",
        "end the line like groups=billing,mail-* name=shop, with no space around the =",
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

function isRight(word: string): word is GrantedRight {
  return (RIGHTS as readonly string[]).includes(word);
}
