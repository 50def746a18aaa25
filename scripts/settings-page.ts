/** Writes docs/settings.md from the tables that parse the settings. */
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { BROKER_SETTINGS } from "../src/broker/settings.ts";
import { CLIENT_SETTINGS, LOG_SETTINGS, SERVE_SETTINGS, STORE_SETTINGS } from "../src/cli/settings.ts";
import { flagOf, variableOf } from "../src/cli/spelling.ts";
import { CLUSTER_SETTINGS } from "../src/cluster/settings.ts";
import { HTTP_SETTINGS } from "../src/http/settings.ts";
import type { Setting, SettingTable } from "../src/runtime/settings.ts";
import { PROTOCOLS } from "../src/server/protocols.ts";
import { ROOT, tool } from "./project.ts";

export const SETTINGS_PAGE = new URL("../docs/settings.md", import.meta.url);

/** Defaults that depend on the platform or on another setting. */
const DEFAULTS: Record<string, string> = { writeMode: "`buffered`; with `--flush async` on Linux, `mapped`" };

const INTRODUCTION = `<!-- Written by \`bun scripts/settings-page.ts\`. Change the schema or the script, not this page. -->

# Settings

A setting can be given in three places. The first that has it wins, and a list is never merged.

| Place | One value | A switch | A list |
| --- | --- | --- | --- |
| flag | \`--max-size 20GiB\` | \`--warm\`, \`--no-warm\` | repeat the flag |
| variable | \`KEELMQ_MAX_SIZE=20GiB\` | \`true\`, \`false\`, \`1\`, \`0\` | commas between the values |
| the file of \`--config\` | \`max-size = "20GiB"\` | \`true\`, \`false\` | an array |

The settings of the store and of HTTP are also options of [\`open()\`](library.md), in camel case: \`{ maxSize: "20GiB" }\`.

A duration is \`250ms\`, \`30s\`, \`5m\`, \`1h30m\`, \`7d\`, \`2w\`, \`1y\` or a number of milliseconds. A size is \`64KiB\`, \`1GiB\` or a number of bytes. An empty variable counts as unset.

An unknown flag or key exits 2 with the nearest valid name, before anything is written. So does a bad value, with where it was given. A token's value is never shown in an error. Other users of a machine can see flags, so give a token in a variable or a file.

An unknown \`KEELMQ_*\` variable is ignored, with a warning if it looks like one of those below. What Kubernetes sets for a Service, and Docker for a link, is ignored in silence, even \`KEELMQ_PORT=tcp://10.0.0.5:7480\`.

## The file

\`--config FILE\` or \`KEELMQ_CONFIG\` names a TOML file. None is read unless named.

\`\`\`toml
dir = "data"
port = 8000
retention = "7d"
max-size = "20GiB"
keep-unconsumed = true
allow-origin = ["https://app.example.com"]
log-format = "json"

# For the commands that call the broker
url = "http://127.0.0.1:8000"
\`\`\`

- Keys are the flags' names, at the top level. \`max_size\` and \`maxSize\` are read as \`max-size\`.
- A relative path starts at the file's folder.
- Every command takes the file, and uses the keys that concern it.
- The file is UTF-8, of at most 1 MiB. CRLF and a byte-order mark are fine.`;

function row([name, setting]: [string, Setting]): string {
  const flag = [flagOf(name), setting.placeholder].join(" ").trim();
  const switched = setting.default ? "on" : "off";
  const fallback =
    typeof setting.default === "boolean" ? switched : setting.default ? `\`${setting.default}\`` : "";
  const help = setting.repeatable ? `${setting.help}; a list` : setting.help;
  const cells = [`\`${flag}\``, `\`${variableOf(name)}\``, DEFAULTS[name] ?? fallback, help];
  return `| ${cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`;
}

function section([heading, table]: [string, SettingTable]): string[] {
  const rows = Object.entries(table).map(row);
  if (rows.length === 0) return [];
  return [
    `## ${heading}`,
    ["| Flag | Variable | Default | Meaning |", "| --- | --- | --- | --- |", ...rows].join("\n"),
  ];
}

export function settingsPage(): string {
  const grouped = {
    "The store": { ...STORE_SETTINGS, ...BROKER_SETTINGS },
    HTTP: HTTP_SETTINGS,
    "The cluster": CLUSTER_SETTINGS,
    ...Object.fromEntries(Object.values(PROTOCOLS).map(({ clients, settings }) => [clients, settings])),
    Logs: LOG_SETTINGS,
  };
  const others = Object.entries(SERVE_SETTINGS).filter(
    ([name]) => !Object.values(grouped).some((table) => name in table),
  );
  const sections = {
    ...grouped,
    "Other settings of serve": Object.fromEntries(others),
    "Commands that call a broker": CLIENT_SETTINGS,
  };
  const input = [INTRODUCTION, ...Object.entries(sections).flatMap(section)].join("\n\n");
  // As the formatter leaves it, or the page could not pass both the lint and its test.
  const args = ["format", "--stdin-file-path=docs/settings.md"];
  return execFileSync(tool("biome"), args, { cwd: ROOT, input, encoding: "utf8" });
}

if (import.meta.main) writeFileSync(SETTINGS_PAGE, settingsPage());
