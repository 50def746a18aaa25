/** What every command that talks to a running broker shares. */
import type { Command } from "commander";
import type { Keelmq } from "../api/types.ts";
import { connect } from "../client/connect.ts";
import { type Parsed, type SettingTable, toggle } from "../runtime/settings.ts";
import { addSettings, CLIENT_SETTINGS } from "./settings.ts";
import { examples, print } from "./terminal.ts";

const COMMON_SETTINGS = {
  json: { schema: toggle(), default: false, help: "print JSON, one object a line" },
  ...CLIENT_SETTINGS,
} as const satisfies SettingTable;

export function connectTo({ url, token }: Parsed<typeof CLIENT_SETTINGS>): Keelmq {
  return connect(url.split(","), { token });
}

export interface ClientCall<Table extends SettingTable> {
  readonly mq: Keelmq;
  readonly settings: Parsed<Table> & Parsed<typeof COMMON_SETTINGS>;
  /** Prints `result` under `--json`, and otherwise the lines. */
  readonly report: (result: object, ...lines: string[]) => Promise<void>;
}

export interface ClientCommand<Table extends SettingTable, Arguments extends unknown[]> {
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

export function addClientCommand<Table extends SettingTable, Arguments extends unknown[]>(
  program: Command,
  definition: ClientCommand<Table, Arguments>,
): Command {
  const command = program
    .command(definition.usage, { isDefault: definition.isDefault ?? false })
    .description(definition.description)
    .addHelpText("after", examples(...definition.examples));
  const read = addSettings(command, { ...definition.settings, ...COMMON_SETTINGS });
  return command.action(async () => {
    const settings = read() as ClientCall<Table>["settings"];
    await using mq = connectTo(settings);
    const report = (result: object, ...lines: string[]): Promise<void> =>
      print(settings.json ? [JSON.stringify(result)] : lines);
    await definition.run({ mq, settings, report }, ...(command.processedArgs as Arguments));
  });
}
