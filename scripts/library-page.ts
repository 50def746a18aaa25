/** Writes docs/library-reference.md from the package's types and their doc comments. */
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { ROOT, tool } from "./project.ts";
import { type Documented, type Export, publicApi } from "./public-api.ts";

export const LIBRARY_PAGE: URL = new URL("../docs/library-reference.md", import.meta.url);

interface Section {
  readonly heading: string;
  /** An export belongs to the first section that matches the file which declares it. */
  readonly files: RegExp;
  /** What a reader looks for first. The rest follow by name. */
  readonly first: readonly string[];
}

const SECTIONS: readonly Section[] = [
  { heading: "Opening and connecting", files: /^src\/(server|client)\//, first: ["open", "connect"] },
  { heading: "The broker", files: /api\/types|scheduler/, first: ["Keelmq"] },
  { heading: "Messages", files: /message-types|repeats/, first: ["Message", "SendOptions", "Sent"] },
  { heading: "Job queues", files: /handle-types/, first: ["Jobs", "JobsOptions", "Job", "AddedJob"] },
  { heading: "Job states and schedules", files: /job-types/, first: ["JobBoard"] },
  { heading: "Groups and workers", files: /group-types/, first: ["WorkQueue", "Worker"] },
  { heading: "Topics", files: /topic-types/, first: ["TopicOptions", "TopicInfo"] },
  { heading: "Clusters", files: /cluster-types/, first: ["ClusterAdmin"] },
  { heading: "Errors", files: /errors|verdicts/, first: ["BrokerError"] },
  { heading: "Durations, sizes and times", files: /units/, first: [] },
  { heading: "The Hono app", files: /^src\/http\//, first: ["createApp"] },
  { heading: "Testing", files: /^src\/testing\//, first: ["testBroker"] },
  { heading: "The store", files: /^src\/store\//, first: ["Store", "StoreOptions"] },
];

const INTRODUCTION = `<!-- Written by \`bun scripts/library-page.ts\`. Change the doc comments or the script, not this page. -->

# Library reference

This page lists everything that the package exports. To get started, read [Library](library.md), [Jobs](jobs.md) or [Testing](testing.md).

\`open\` and \`connect\` both give a [\`Keelmq\`](#interface-keelmq), which has the broker's methods. It inherits those for groups from [\`WorkQueue\`](#interface-workqueue), those for single jobs and schedules from [\`JobBoard\`](#interface-jobboard), and those for a cluster from [\`ClusterAdmin\`](#interface-clusteradmin).

The signatures leave out \`readonly\` on members, and \`| undefined\` on optional ones. When an interface extends a type that is not exported, that type's members are listed with its own.`;

function title({ kind, name }: Export): string {
  return `${kind} \`${name}\``;
}

function link({ kind, name }: Export): string {
  return `[\`${name}\`](#${kind}-${name.toLowerCase()})`;
}

function memberItem({ signature, comment }: Documented): string {
  return [`- \`${signature}\``, comment.replace(/\s+/g, " ")].filter(Boolean).join("<br>");
}

/** The other exports that its signatures name. Markdown cannot link from inside code. */
function mentionedBy(subject: Export, all: readonly Export[]): Export[] {
  const code = [subject, ...subject.members].map(({ signature }) => signature).join(" ");
  const words = new Set(code.match(/\b[A-Z]\w+/g));
  return all.filter((other) => other !== subject && words.has(other.name));
}

function entry(subject: Export, all: readonly Export[]): string[] {
  const imports = subject.entries.map((each) => `\`${each}\``).join(", ");
  const mentioned = mentionedBy(subject, all).map(link).join(", ");
  return [
    `### ${title(subject)}`,
    `\`\`\`ts\n${subject.signature}\n\`\`\``,
    subject.comment,
    subject.members.map(memberItem).join("\n"),
    `Exported by ${imports}.${mentioned && ` See also ${mentioned}.`}`,
  ].filter(Boolean);
}

function sectionOf({ name, file }: Export): Section {
  const section = SECTIONS.find(({ files }) => files.test(file));
  if (!section) throw new Error(`No section takes ${name}; add ${file} to one in scripts/library-page.ts`);
  return section;
}

function exportsIn(section: Section, all: readonly Export[]): Export[] {
  const own = all.filter((each) => sectionOf(each) === section);
  const first = section.first.flatMap((name) => own.filter((each) => each.name === name));
  return [...new Set([...first, ...own])];
}

export async function libraryPage(): Promise<string> {
  const all = (await publicApi()).sort((a, b) => a.name.localeCompare(b.name, "en"));
  const sections = SECTIONS.map((section) => ({ ...section, exports: exportsIn(section, all) }));
  const index = sections.map(({ heading, exports }) => `- **${heading}:** ${exports.map(link).join(", ")}`);
  const body = sections.flatMap(({ heading, exports }) => [
    `## ${heading}`,
    ...exports.flatMap((each) => entry(each, all)),
  ]);
  const input = [INTRODUCTION, "## Index", index.join("\n"), ...body].join("\n\n");
  // As the formatter leaves it, or the page could not pass both the lint and its test.
  const args = ["format", "--stdin-file-path=docs/library-reference.md"];
  return execFileSync(tool("biome"), args, { cwd: ROOT, input, encoding: "utf8" });
}

if (import.meta.main) writeFileSync(LIBRARY_PAGE, await libraryPage());
