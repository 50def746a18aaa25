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

You can give a setting as a flag, as an environment variable, or in a file. These three start the same broker:

\`\`\`sh
keelmq serve --max-size 20GiB

KEELMQ_MAX_SIZE=20GiB keelmq serve

echo 'max-size = "20GiB"' > keelmq.toml
keelmq serve --config keelmq.toml
\`\`\`

A flag overrides a variable, and a variable overrides the file. A list comes whole from one of them, and is never merged. An empty variable counts as unset.

Give a token in a variable or a file, because other users of a machine can see a command's flags.

The settings of [the store](#the-store) and of [HTTP](#http) are also options of the library's [\`open()\`](library.md), in camel case: \`{ maxSize: "20GiB" }\`.

## Values

| Kind | As a flag | In a variable | In the file |
| --- | --- | --- | --- |
| a switch | \`--warm\`, \`--no-warm\` | \`true\`, \`false\`, \`1\` or \`0\` | \`true\` or \`false\` |
| a list | repeat the flag | separate the values with commas | an array |

A duration is a number of milliseconds, or text such as \`250ms\`, \`30s\`, \`5m\`, \`1h30m\`, \`7d\`, \`2w\` or \`1y\`. A size is a number of bytes, or text such as \`64KiB\` or \`1GiB\`.

## The file

\`--config FILE\` or \`KEELMQ_CONFIG\` names a TOML file. keelmq reads no file unless you name one.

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

- Each key is a flag's name, at the top level of the file. \`max_size\` and \`maxSize\` also work for \`max-size\`.
- A relative path starts from the folder that the file is in.
- Every command accepts the file, and uses the keys that apply to it.
- The file must be UTF-8, and at most 1 MiB. It may have CRLF line endings and a byte-order mark.

## Mistakes

If a flag or a key is unknown, keelmq suggests the nearest valid name. If a value is wrong, it says where the value was given. In both cases it exits with code 2, before it writes anything. An error never shows a token's value.

An unknown \`KEELMQ_*\` variable is ignored, with a warning if its name is close to a real one. Kubernetes sets variables for a Service, and Docker for a link. keelmq ignores those without a warning, even \`KEELMQ_PORT=tcp://10.0.0.5:7480\`.`;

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
