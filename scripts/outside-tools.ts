/** The programs of other projects that judge keelmq's metrics, API and manifests. Each is fetched into `.cache` on first use. */
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { delimiter, join } from "node:path";
import process from "node:process";
import { CACHE, ROOT, run } from "./project.ts";

/** The one on the PATH, or else Debian's. Its package is only unpacked, as installing it would start a server. */
export function promtool(): string {
  const folders = [...(process.env.PATH ?? "").split(delimiter), CACHE];
  const found = folders.map((folder) => join(folder, "promtool")).find(existsSync);
  if (found) return found;
  mkdirSync(CACHE, { recursive: true });
  const staging = mkdtempSync(join(CACHE, "promtool-"));
  try {
    // Newer releases have it in a package of its own.
    const name = run(["apt-cache", "pkgnames", "promtool"]) === "" ? "prometheus" : "promtool";
    run(["apt-get", "download", name], staging);
    run(["dpkg-deb", "--extract", ...readdirSync(staging), "."], staging);
    renameSync(join(staging, "usr/bin/promtool"), join(CACHE, "promtool"));
  } finally {
    rmSync(staging, { recursive: true });
  }
  return join(CACHE, "promtool");
}

export function schemathesis(): string {
  return join(pythonEnvironment("schemathesis", "requirements.txt"), "schemathesis");
}

/** The folder that has the generator, the formatter that it runs, and a Python that can run what it writes. */
export function pythonClientTools(): string {
  return pythonEnvironment("openapi-python-client", "python-client-requirements.txt");
}

/** It carries Kubernetes' schemas, and needs no network. */
export function kubernetesValidate(): string {
  return join(pythonEnvironment("kubernetes-validate", "kubernetes-requirements.txt"), "kubernetes-validate");
}

/** Gives the folder of its programs. Needs Python 3.11 or later, with `venv`. */
function pythonEnvironment(name: string, requirementsFile: string): string {
  const folder = join(CACHE, name);
  const requirements = join(ROOT, "test/system/tools", requirementsFile);
  const wanted = readFileSync(requirements, "utf8");
  // Written last, so that an interrupted install is never taken as done.
  const installed = join(folder, "installed.txt");
  if (!existsSync(installed) || readFileSync(installed, "utf8") !== wanted) {
    run(["python3", "-m", "venv", "--clear", folder]);
    run([join(folder, "bin/pip"), "install", "--quiet", "--requirement", requirements]);
    writeFileSync(installed, wanted);
  }
  return join(folder, "bin");
}
