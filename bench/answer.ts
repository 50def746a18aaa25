import process from "node:process";
import { createInterface } from "node:readline";

/** The other end of a `Driver`: answers each line of input, a command and its numbers, with a number. */
export async function answerLines(
  commands: Readonly<Record<string, (...numbers: number[]) => number | Promise<number>>>,
): Promise<void> {
  console.log("0");
  for await (const line of createInterface({ input: process.stdin })) {
    const [name = "", ...numbers] = line.split(" ");
    const command = commands[name];
    if (!command) throw new Error(`Unknown command ${name}`);
    console.log(String(await command(...numbers.map(Number))));
  }
}
