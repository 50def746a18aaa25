import { Command, CommanderError } from "commander";
import { BrokerError, hasCode, quote } from "../runtime/errors.ts";
import { unknownName } from "../runtime/nearest.ts";
import { VERSION } from "../runtime/version.ts";
import { addBackup } from "./commands/backup.ts";
import { addClean } from "./commands/clean.ts";
import { addCluster } from "./commands/cluster.ts";
import { addConsume } from "./commands/consume.ts";
import { addDead, addDiscard, addRedrive } from "./commands/dead.ts";
import { addDump } from "./commands/dump.ts";
import { addExport } from "./commands/export.ts";
import { addFind } from "./commands/find.ts";
import { addGet } from "./commands/get.ts";
import { addGroup, addGroups, addPause, addResume, addSeek } from "./commands/groups.ts";
import { addHandover } from "./commands/handover.ts";
import { addImport } from "./commands/import.ts";
import { addInspect } from "./commands/inspect.ts";
import { addJob, addJobs, addPromote, addRemove, addWorkers } from "./commands/jobs.ts";
import { addRepair } from "./commands/repair.ts";
import { addSchedules } from "./commands/schedules.ts";
import { addSend } from "./commands/send.ts";
import { addServe } from "./commands/serve.ts";
import { addStatus } from "./commands/status.ts";
import { addTail } from "./commands/tail.ts";
import { addTopics } from "./commands/topics.ts";
import { addVerify } from "./commands/verify.ts";
import { JobNotDone } from "./job-not-done.ts";
import { misuse } from "./misuse.ts";
import { endProgress } from "./progress.ts";
import { ClosedPipe, examples, warn } from "./terminal.ts";

const EXIT = {
  done: 0,
  failed: 1,
  misused: 2,
  notFound: 3,
  denied: 4,
  tryLater: 5,
  jobFailed: 6,
  jobNotEnded: 7,
} as const;
const MISUSE_CODES = ["invalid_setting", "invalid_request", "invalid_name", "invalid_offset"];
const NO_TOKEN = "The broker needs a token that it knows; give one in KEELMQ_TOKEN, or with --token";

const COMMANDS = {
  "The broker:": [addServe, addStatus, addClean, addBackup, addCluster],
  "Messages:": [addSend, addTail, addConsume, addGet, addFind, addTopics, addExport, addImport],
  "Groups:": [addGroups, addGroup, addDead, addRedrive, addDiscard, addSeek, addPause, addResume],
  "Jobs:": [addJob, addJobs, addPromote, addRemove, addWorkers, addSchedules],
  "A stopped store:": [addInspect, addDump, addVerify, addRepair, addHandover],
};

/** Runs one command line and returns its exit code. */
export async function run(args: readonly string[]): Promise<number> {
  try {
    await program().parseAsync(args, { from: "user" });
    return EXIT.done;
  } catch (error) {
    return report(error);
  } finally {
    endProgress();
  }
}

function program(): Command {
  const root = new Command("keelmq")
    .description("A message broker on a memory-mapped commit log")
    .version(VERSION)
    .configureOutput({ outputError() {} })
    .addHelpText(
      "after",
      examples(
        "keelmq serve",
        "keelmq send orders hello",
        "keelmq consume orders billing",
        "keelmq consume --help",
      ),
    );
  for (const [heading, commands] of Object.entries(COMMANDS)) {
    root.commandsGroup(heading);
    for (const add of commands) add(root);
  }
  for (const command of [root, ...root.commands.flatMap((each) => [each, ...each.commands])]) {
    command.exitOverride((error) => {
      throw explained(command, error);
    });
  }
  return root;
}

function explained(command: Command, error: CommanderError): Error {
  if (error.exitCode === 0 || error.code === "commander.help") return error;
  const unknownFlag = error.code === "commander.unknownOption" && /'([^'=]*)/.exec(error.message)?.[1];
  if (unknownFlag && !command.parent) {
    return misuse(
      `There is no flag ${quote(unknownFlag)} before a command`,
      "put the command first, then its flags",
    );
  }
  if (unknownFlag) {
    return unknownName("setting", unknownFlag, [
      ...command.options.flatMap(({ long, hidden }) => (long && !hidden ? long : [])),
      "--help",
    ]);
  }
  return new BrokerError("invalid_request", {
    problem: error.message.replace(/^error: |\.$/g, "").replace("\n", " "),
    remedy: `see ${pathOf(command)} --help`,
  });
}

function pathOf(command: Command): string {
  return command.parent ? `${pathOf(command.parent)} ${command.name()}` : command.name();
}

function report(error: unknown): number {
  if (error instanceof ClosedPipe) return EXIT.done;
  if (error instanceof CommanderError) return error.exitCode === 0 ? EXIT.done : EXIT.misused;
  if (error instanceof JobNotDone) {
    warn(error.message);
    return error.hasEnded ? EXIT.jobFailed : EXIT.jobNotEnded;
  }
  // An error that a system call gave names its file and cause. Any other is a bug, and needs its stack.
  if (!(error instanceof BrokerError || (error instanceof Error && "syscall" in error))) throw error;
  // The broker's remedy is a header, which is not what the user of a command writes.
  warn(hasCode(error, "unauthorized") ? NO_TOKEN : error.message);
  return error instanceof BrokerError ? exitCodeOf(error) : EXIT.failed;
}

function exitCodeOf(error: BrokerError): number {
  if (hasCode(error, ...MISUSE_CODES)) return EXIT.misused;
  if (error.status === 404) return EXIT.notFound;
  if (error.status === 401 || error.status === 403) return EXIT.denied;
  return error.retryable ? EXIT.tryLater : EXIT.failed;
}
