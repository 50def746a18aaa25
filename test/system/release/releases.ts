/** The releases that today's code must stay true to, each built from git history with its own lock file. */
import { existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { CACHE, ROOT, run } from "../../../scripts/project.ts";

/** Add each new release's commit, and never take one away. */
export const RELEASES = ["5851df2"];

/** No release, but the last commit that wrote format 2. */
export const LAST_OF_FORMAT_2 = "b145c52";

const FOLDER = join(CACHE, "releases");

export function buildRelease(commit) {
  const root = join(FOLDER, commit);
  if (existsSync(root)) return root;
  try {
    run(["git", "cat-file", "-e", `${commit}^{commit}`]);
  } catch (cause) {
    const remedy = "run the tests in a full clone, or run `git fetch --unshallow`";
    throw new Error(`The release ${commit} is not in this checkout's git history; ${remedy}`, { cause });
  }
  mkdirSync(FOLDER, { recursive: true });
  const draft = mkdtempSync(`${root}-`);
  try {
    run(["git", "archive", `--output=${join(draft, "source.tar")}`, commit]);
    run(["tar", "-xf", "source.tar"], draft);
    run(["npm", "ci", "--no-audit", "--no-fund"], draft);
    run(["npm", "run", "build"], draft);
    run(["npm", "prune", "--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund"], draft);
    // Another test file may have built it meanwhile.
    if (!existsSync(root)) renameSync(draft, root);
  } finally {
    rmSync(draft, { recursive: true, force: true });
  }
  return root;
}

/** A built checkout: its executable, and its entry points as its `package.json` names them. */
function versionIn(root, name) {
  const manifest = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
  const entries = Object.keys(manifest.exports).filter((entry) => manifest.exports[entry].default);
  const sourceOf = (entry) =>
    join(root, manifest.exports[entry].default.replace(/^\.\/lib\/(.*)\.js$/, "$1.ts"));
  const load = (entry) => import(sourceOf(entry));
  return { name, root, manifest, entries, sourceOf, load, command: [join(root, "dist/keelmq")] };
}

export const today = versionIn(ROOT, "today's code");
export const builtAt = (commit) => versionIn(buildRelease(commit), commit);
export const builtReleases = () => RELEASES.map(builtAt);

/** What several tests need of a version is made by the first that asks. */
export function once(make) {
  let made: unknown;
  return () => {
    made ??= make();
    return made;
  };
}
