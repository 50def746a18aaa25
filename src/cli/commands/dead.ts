import type { Command } from "commander";
import type { DeadSelection } from "../../api/types.ts";
import { BrokerError } from "../../runtime/errors.ts";
import { toggle } from "../../runtime/settings.ts";
import { addClientCommand } from "../connection.ts";
import { bodyText, shortened } from "../messages.ts";
import { misuse } from "../misuse.ts";
import { LIST_SETTINGS, pagesByCursor } from "../pages.ts";
import { printList } from "../table.ts";
import { counted, formatTime } from "../terminal.ts";

const BODY_CHARACTERS = 32;

export function addDead(program: Command): void {
  addClientCommand(program, {
    usage: "dead <TOPIC> <GROUP>",
    description: "list a group's dead letters, with why each failed",
    examples: ["keelmq dead orders billing", "keelmq dead orders billing --json"],
    settings: { limit: LIST_SETTINGS.limit },
    run({ mq, settings: { limit, json } }, topic: string, group: string) {
      const pages = pagesByCursor(
        (page) => mq.dead(topic, group, page),
        ({ messages }) => messages,
        limit,
      );
      return printList(pages, {
        json,
        headings: ["ID", "DIED", "ATTEMPTS", "BODY", "ERROR"],
        row: (letter) => [
          letter.id,
          formatTime(letter.deadAt),
          letter.attempts,
          shortened(bodyText(letter), BODY_CHARACTERS),
          letter.lastError ?? "-",
        ],
        whenEmpty: `${group} has no dead letters on ${topic}`,
      });
    },
  });
}

export function addRedrive(program: Command): void {
  addClientCommand(program, {
    usage: "redrive <TOPIC> <GROUP> [ID...]",
    description: "deliver a group's dead letters again: those named, or all",
    examples: ["keelmq redrive orders billing", "keelmq redrive orders billing $ID"],
    async run({ mq, report }, topic: string, group: string, ids: string[]) {
      const result = await mq.redrive(topic, group, selectionOf(ids));
      await report(result, `Redrove ${counted(result.redriven, "dead letter")} to ${group}`);
      checkFound(ids, result.redriven, topic, group);
    },
  });
}

export function addDiscard(program: Command): void {
  addClientCommand(program, {
    usage: "discard <TOPIC> <GROUP> [ID...]",
    description: "give up on a group's dead letters: those named, or --all",
    examples: ["keelmq discard orders billing $ID", "keelmq discard orders billing --all"],
    settings: { all: { schema: toggle(), default: false, help: "discard every dead letter of the group" } },
    async run({ mq, settings: { all }, report }, topic: string, group: string, ids: string[]) {
      // A script whose list of ids came out empty must not discard everything.
      if (all === ids.length > 0) {
        throw misuse(all ? "Both ids and --all are given" : "No dead letter is named", "give ids, or --all");
      }
      const result = await mq.discard(topic, group, selectionOf(ids));
      await report(result, `Discarded ${counted(result.discarded, "dead letter")} of ${group}`);
      checkFound(ids, result.discarded, topic, group);
    },
  });
}

function selectionOf(ids: readonly string[]): DeadSelection {
  return ids.length > 0 ? { ids } : {};
}

function checkFound(ids: readonly string[], found: number, topic: string, group: string): void {
  const missing = new Set(ids).size - found;
  if (missing <= 0) return;
  throw new BrokerError("message_not_found", {
    problem: `${counted(missing, "id")} matched no dead letter`,
    remedy: `list them with keelmq dead ${topic} ${group}`,
  });
}
