/** What every command that talks to a running broker shares. */
import { type Command, Help } from "commander";
import type { Keelmq, TopicInfo } from "../api/types.ts";
import { connect } from "../client/connect.ts";
import { hasCode, quote } from "../runtime/errors.ts";
import { nearest } from "../runtime/nearest.ts";
import { type Parsed, type SettingTable, toggle } from "../runtime/settings.ts";
import { misuse } from "./misuse.ts";
import { addSettings, CLIENT_SETTINGS, type FlagTable } from "./settings.ts";
import { examples, print } from "./terminal.ts";

const COMMON_SETTINGS = {
  json: { schema: toggle(), default: false, help: "print JSON, one object a line" },
  ...CLIENT_SETTINGS,
} as const satisfies SettingTable;

export function connectTo({ url, token }: Parsed<typeof CLIENT_SETTINGS>): Keelmq {
  return connect(url.split(","), { token });
}

/** Undefined if the topic or the group that was asked for does not exist. */
export async function unlessMissing<T>(answer: Promise<T>): Promise<T | undefined> {
  try {
    return await answer;
  } catch (error) {
    if (hasCode(error, "topic_not_found", "group_not_found")) return undefined;
    throw error;
  }
}

export function findTopic(mq: Keelmq, name: string): Promise<TopicInfo | undefined> {
  return unlessMissing(mq.topic(name));
}

export interface ClientCall<Table extends SettingTable> {
  readonly mq: Keelmq;
  readonly settings: Parsed<Table> & Parsed<typeof COMMON_SETTINGS>;
  /** Prints `result` under `--json`, and otherwise the lines. */
  readonly report: (result: object, ...lines: string[]) => Promise<void>;
}

export interface ClientCommand<Table extends FlagTable, Arguments extends unknown[]> {
  /** The name and the arguments, such as `get <ID>`. */
  readonly usage: string;
  /** Whether it runs when its parent is given no command. */
  readonly isDefault?: boolean;
  readonly description: string;
  readonly examples: readonly string[];
  /** Beside `--json`, `--url`, `--token` and `--config`. */
  readonly settings?: Table;
  readonly run: (call: ClientCall<Table>, ...args: Arguments) => Promise<void>;
}

export function addClientCommand<Table extends FlagTable, Arguments extends unknown[]>(
  program: Command,
  definition: ClientCommand<Table, Arguments>,
): Command {
  const command = program
    .command(definition.usage, { isDefault: definition.isDefault ?? false })
    .description(definition.description)
    .addHelpText("after", examples(...definition.examples));
  const read = addSettings(command, { ...definition.settings, ...COMMON_SETTINGS });
  if (definition.isDefault) actAsDefault(program, command);
  return command.action(async () => {
    const settings = read() as ClientCall<Table>["settings"];
    await using mq = connectTo(settings);
    const report = (result: object, ...lines: string[]): Promise<void> =>
      print(settings.json ? [JSON.stringify(result)] : lines);
    await definition.run({ mq, settings, report }, ...(command.processedArgs as Arguments));
  });
}

/** The parent's help shows the default command's flags, and a word that names no command is refused. */
function actAsDefault(parent: Command, fallback: Command): void {
  parent.configureHelp({
    visibleOptions: (command) => new Help().visibleOptions(command === parent ? fallback : command),
  });
  fallback.allowExcessArguments().hook("preAction", ({ args: [stray] }) => {
    if (stray === undefined) return;
    const names = parent.commands.map((each) => each.name());
    if (names.includes(stray))
      throw misuse(`A flag comes before ${stray}`, "put the command first, then its flags");
    throw misuse(
      `There is no command ${parent.name()} ${quote(stray)}`,
      `the nearest is ${nearest(stray, names)}`,
    );
  });
}
