/** Any word of a line may be a token in the wrong place, so no message here quotes one. */
import * as v from "valibot";
import { BrokerError, quote } from "../runtime/errors.ts";
import { type Holder, isRight, linesOf, RESERVED, termsIn } from "./grant-lines.ts";

/** RFC 6750's characters, which a header carries unchanged. */
const TOKEN = /^[\w.~+/-]+=*$/;
const TOKEN_REMEDY = "use only A-Z a-z 0-9 - . _ ~ + / and a final =, as `openssl rand -hex 24` does";

const TOKEN_FORM = { kind: "token", start: "TOKEN", takesGroups: true };

export const tokenText = v.pipe(
  v.string("it must be a string"),
  v.trim(),
  v.regex(TOKEN, `it is empty or has a character that a token cannot; ${TOKEN_REMEDY}`),
);

/** Each token of a file with its holder. A line is `TOKEN [rights] [topics] [groups=GROUPS] [name=NAME]`. */
export function parseTokenFile(text: string, file: string): Map<string, Holder> {
  const holders = new Map<string, Holder>();
  const lines = linesOf(text, `the token file ${quote(file)}`);
  const tokens = new Set(lines.map(({ words }) => words[0]));
  for (const line of lines) {
    const { refuse, warn } = line;
    const [token = "", ...words] = line.words;
    if (!TOKEN.test(token)) throw refuse("starts with a word that cannot be a token", TOKEN_REMEDY);
    // Else a line that lost its token would let in anyone who presents the word "admin".
    if (RESERVED.includes(token.toLowerCase())) throw refuse("starts with a right", "put the token first");
    if (isRight(token.toLowerCase())) warn("starts with a right, taken as its token", "put the token first");
    if (holders.has(token)) throw refuse("repeats an earlier token", "give each token one line");

    const { name, grant } = termsIn(words, line, TOKEN_FORM);
    if (name !== undefined && tokens.has(name))
      throw refuse("has a token as its name, which the log would show", "choose another name");
    holders.set(token, {
      grant,
      label: name === undefined ? `the token on line ${line.number}` : `the token ${quote(name)}`,
    });
  }
  if (holders.size > 0) return holders;
  throw new BrokerError("invalid_setting", {
    problem: `The token file ${quote(file)} holds no token`,
    remedy: "add a line with one, such as the output of `openssl rand -hex 24`",
  });
}
