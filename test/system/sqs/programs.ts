/** Fetches and builds the programs that drive AWS's own clients. Each function gives a command line. */
import { createHash } from "node:crypto";
import { copyFileSync, existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { javaCommand } from "../../../scripts/java.ts";
import { CACHE, run } from "../../../scripts/project.ts";

const here = (...names) => join(import.meta.dirname, ...names);

export const PYTHON_SOURCES = here("python");

/** Once its folder is renamed, an environment's own scripts no longer start, but its `python` does. */
export function python(...args) {
  const folder = builtFrom("python", ["requirements.txt"], (staging) => {
    run(["python3", "-m", "venv", staging]);
    run([join(staging, "bin/pip"), "install", "--quiet", "--requirement", "requirements.txt"], staging);
  });
  return [join(folder, "bin/python"), "-B", ...args];
}

export function java() {
  return javaCommand(
    { project: "awssdk", version: "2.59.7", artifacts: ["sqs"], sources: [here("java", "Tour.java")] },
    ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m", "-XX:+DisplayVMOutputToStderr"],
  );
}

export function go() {
  const folder = builtFrom("go", ["go.mod", "go.sum", "tour.go"], (staging) =>
    run(["go", "build", "-buildvcs=false", "-o", "tour"], staging),
  );
  return [join(folder, "tour")];
}

/** The SDK is large, so it stays out of the project's own dependencies. */
export function javascript(script) {
  const files = ["package.json", "package-lock.json", "tour.js", "consumer.js"];
  const folder = builtFrom("javascript", files, (staging) =>
    run(["npm", "ci", "--no-audit", "--no-fund", "--ignore-scripts"], staging),
  );
  return ["node", join(folder, script)];
}

export function awscli() {
  const path = "/usr/bin/aws";
  if (!existsSync(path)) throw new Error(`${path} is missing; run apt-get install awscli`);
  return [path];
}

/** A copy of the files, named after their content. It appears by rename, so a broken build is never taken as done. */
function builtFrom(language, files, build) {
  const texts = files.map((file) => readFileSync(here(language, file), "utf8"));
  const digest = createHash("sha256").update(JSON.stringify(texts)).digest("hex").slice(0, 12);
  const folder = join(CACHE, "sqs", `${language}-${digest}`);
  if (existsSync(folder)) return folder;
  mkdirSync(join(CACHE, "sqs"), { recursive: true });
  const staging = mkdtempSync(`${folder}.`);
  try {
    for (const file of files) copyFileSync(here(language, file), join(staging, file));
    build(staging);
    if (!existsSync(folder)) renameSync(staging, folder);
  } finally {
    rmSync(staging, { recursive: true, force: true });
  }
  return folder;
}
