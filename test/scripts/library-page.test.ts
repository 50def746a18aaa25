import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { LIBRARY_PAGE, libraryPage } from "../../scripts/library-page.ts";
import { ROOT } from "../../scripts/project.ts";

const PAGE = readFileSync(LIBRARY_PAGE, "utf8");
const PACKAGE = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
const EXPORT = /^export (?:(?:type )?\* from "(.+)"|(?:type )?\{([^}]*)\}|(?:[a-z]+ )+(\w+)\b)/gm;

/** Reads the source, and not the compiler's answer, so that it does not share a mistake with the script. */
function namesExportedBy(file) {
  return [...readFileSync(file, "utf8").matchAll(EXPORT)].flatMap(([, from, list, declared]) =>
    from ? namesExportedBy(join(dirname(file), from)) : (declared ?? list.match(/\w+(?=\s*(?:,|$))/g)),
  );
}

/** What stands under each export's heading. */
const ENTRIES = Array.from(
  PAGE.matchAll(/^### \w+ `(\w+)`\n(.*?^Exported by .*?\.)/gms),
  ([, name, text]) => ({
    name,
    text,
  }),
);
const textOf = (wanted) => ENTRIES.find(({ name }) => name === wanted).text;

test("docs/library-reference.md is what `bun scripts/library-page.ts` writes", {
  timeout: 60_000,
}, async () => {
  assert.equal(PAGE, await libraryPage());
});

for (const [path, { types }] of Object.entries(PACKAGE.exports).filter(([, { types }]) => types)) {
  const entry = path.replace(".", PACKAGE.name);
  test(`the page has each value and type of ${entry} once`, () => {
    const exported = namesExportedBy(join(ROOT, types.replace("lib/", "").replace(".d.ts", ".ts")));
    const listed = ENTRIES.filter(({ text }) => text.split("\n").at(-1).includes(`\`${entry}\``));
    assert.deepEqual(listed.map(({ name }) => name).sort(), exported.sort());
  });
}

test("an interface shows the members of a base that is not exported, and links to one that is", () => {
  assert.match(textOf("Message"), /^- `id: string`/m);
  assert.match(textOf("OpenOptions"), /^- `flush\?: "sync" \| "async"`<br>\S/m);
  assert.doesNotMatch(textOf("Delivery"), /^- `id: string`/m);
  assert.match(PAGE, /^### interface `Delivery`[^#]*See also .*\[`Message`\]\(#interface-message\)/m);
});

test("the page shows no private member", () => {
  assert.doesNotMatch(PAGE, /^- `(#|private |protected )/m);
  assert.doesNotMatch(textOf("Store"), /constructor/);
});
