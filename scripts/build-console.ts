/**
 * Bundles the console into one HTML document, inside a module that the route imports. With no second file there is
 * no URL to get wrong under a prefix, and nothing to find on disk from an executable or a package.
 */
import { createHash } from "node:crypto";
import { mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import process from "node:process";
import { ROOT, run, tool } from "./project.ts";

const MODULE = "src/console/page.js";
const BUNDLED_PACKAGES = ["preact", "uplot"];
const ICON =
  '<svg xmlns="http://www.w3.org/2000/svg" viewBox="-3 -3 26 26"><rect x="-3" y="-3" width="26" height="26" rx="7" fill="#0a7478"/><path d="M2.5 5h15c0 4-3 6.5-7.5 7.5C5.5 11.5 2.5 9 2.5 5zM10 2v16" fill="none" stroke="#fff" stroke-width="1.8" stroke-linejoin="round"/></svg>';

function bundled(entryPoint: string): string {
  const text = run([tool("bun"), "build", "--target=browser", "--production", entryPoint]);
  if (/<\/script|<\/style|<!--/i.test(text))
    throw new Error(`${entryPoint} holds markup that cannot be inlined`);
  return text;
}

function hashOf(text: string): string {
  return `'sha256-${createHash("sha256").update(text).digest("base64")}'`;
}

/** Their licences ask to travel with each copy. */
function licences(): string {
  return BUNDLED_PACKAGES.map(
    (name) => `${name}: ${readFileSync(join(ROOT, "node_modules", name, "LICENSE"), "utf8")}`,
  ).join("\n");
}

/** Writes the module under each of these folders. */
export function buildConsole(...roots: string[]): void {
  const script = bundled("./src/console/main.tsx");
  const styles = bundled("./src/console/styles/index.css");
  const html = `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>keelmq</title>
<link rel="icon" href="data:image/svg+xml,${encodeURIComponent(ICON)}">
<style>${styles}</style>
<script type="module">${script}</script>
<!--\n${licences()}-->
</head>
<body><noscript>The keelmq console needs JavaScript.</noscript></body>
</html>
`;
  const policy = [
    "default-src 'none'",
    `script-src ${hashOf(script)}`,
    `style-src ${hashOf(styles)}`,
    "connect-src 'self'",
    "img-src data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    // No string can become markup, even by a mistake in a view.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
  ].join("; ");
  const source = `export const HTML = ${JSON.stringify(html)};\nexport const POLICY = ${JSON.stringify(policy)};\n`;
  for (const root of roots) {
    const path = join(root, MODULE);
    // Another build may be reading it.
    const staging = `${path}-${process.pid}`;
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(staging, source);
    renameSync(staging, path);
  }
}
