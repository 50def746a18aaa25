import { constants } from "node:os";
import process from "node:process";
import type { Command } from "commander";
import { filled, wholeNumber } from "../../runtime/settings.ts";
import { addClientCommand } from "../connection.ts";
import { chunksOf, linesOf } from "../lines.ts";
import { stopSignals } from "../signals.ts";
import { counted, warn } from "../terminal.ts";
import { Importer } from "../transfer/importer.ts";
import { LONGEST_LINE_BYTES } from "../transfer/line-format.ts";

export function addImport(program: Command): void {
  addClientCommand(program, {
    usage: "import [FILE]",
    description:
      "store the messages of an export, from FILE or standard input; a line with an id is left out while the broker remembers it",
    examples: [
      "keelmq import orders.jsonl",
      "keelmq export orders | keelmq import --url http://10.0.0.5:7480 --topic orders-copy",
    ],
    settings: {
      topic: {
        schema: filled,
        placeholder: "TOPIC",
        help: "store every message in this topic, in place of its own",
      },
      fromLine: { schema: wholeNumber(1), placeholder: "N", help: "skip the lines before this one" },
    },
    async run({ mq, settings: { topic, fromLine = 1 }, report }, file: string | undefined) {
      if (file === undefined && process.stdin.isTTY)
        warn("Reading messages from the terminal; end with Ctrl-D");
      const importer = new Importer(mq, topic, fromLine);
      const { totals } = importer;
      for (const name of stopSignals()) {
        process.on(name, () => {
          warn(importer.howToResume);
          process.exit(128 + constants.signals[name]);
        });
      }
      try {
        for await (const lines of linesOf(chunksOf(file ?? "-"), LONGEST_LINE_BYTES))
          await importer.add(lines);
      } catch (error) {
        if (importer.hasBegun) warn(importer.howToResume);
        throw error;
      }
      importer.checkFirstLineReached();
      const repeats = totals.repeats > 0 ? `, and left out ${totals.repeats} imported before` : "";
      await report(totals, `Imported ${counted(totals.imported, "message")}${repeats}`);
    },
  });
}
