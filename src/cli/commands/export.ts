import type { Command } from "commander";
import { isName, isSystemTopic } from "../../api/names.ts";
import type { Keelmq } from "../../api/types.ts";
import { addClientCommand } from "../connection.ts";
import { pagesByName } from "../pages.ts";
import { showProgress } from "../progress.ts";
import { ClosedPipe, counted, print, warn } from "../terminal.ts";
import { lineOf, topicLineOf } from "../transfer/line-format.ts";
import { checkListsDelayed, messagesOf } from "../transfer/snapshot.ts";

export function addExport(program: Command): void {
  addClientCommand(program, {
    usage: "export [TOPIC...]",
    description: "print these topics' messages, or all topics', as JSON Lines, delayed ones included",
    examples: ["keelmq export orders > orders.jsonl", "keelmq export | gzip > all.jsonl.gz"],
    async run({ mq }, topics: string[]) {
      // A mistyped name must fail before anything is printed.
      for (const name of topics) await mq.topic(name);
      let count = 0;
      try {
        for await (const name of topics.length > 0 ? new Set(topics) : allTopics(mq)) {
          const topic = await mq.topic(name);
          if (count === 0) await checkListsDelayed(mq, topic);
          const topicLine = topicLineOf(topic);
          if (topicLine !== undefined) await print([topicLine]);
          for await (const messages of messagesOf(mq, topic)) {
            await print(messages.map((message) => lineOf(message, topic.queues.length)));
            count += messages.length;
            showProgress(`Exported ${counted(count, "message")}`);
          }
        }
      } catch (error) {
        if (count > 0 && !(error instanceof ClosedPipe))
          warn(`The output is incomplete: it ends after ${counted(count, "message")}`);
        throw error;
      }
      if (count === 0) warn("There are no messages to export");
    },
  });
}

/** Leaves out RocketMQ's retry and dead-letter topics, which take no sends and so could not be imported. */
async function* allTopics(mq: Keelmq): AsyncGenerator<string> {
  for await (const page of pagesByName(mq.topics.bind(mq), ({ name }) => name))
    yield* page.map(({ name }) => name).filter((name) => isName(name) && !isSystemTopic(name));
}
