/** Asks the compiler what the package exports. It reads the declarations that the package ships, which hold no bodies. */
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, relative } from "node:path";
import * as ast from "typescript/ast";
import { API, type Checker, SymbolFlags, type Symbol as TypeSymbol, type UnionType } from "typescript/async";
import { ROOT, run, tool } from "./project.ts";

export interface Documented {
  readonly name: string;
  readonly signature: string;
  /** Markdown, or empty. */
  readonly comment: string;
}

export interface Export extends Documented {
  readonly kind: "function" | "class" | "interface" | "type";
  /** Where it is declared, such as `src/api/types.ts`. */
  readonly file: string;
  /** The imports that give it, such as `keelmq/client`. */
  readonly entries: readonly string[];
  readonly members: readonly Documented[];
}

interface Manifest {
  readonly name: string;
  readonly exports: Readonly<Record<string, { readonly types?: string }>>;
}

const MANIFEST: Manifest = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
const BOILERPLATE = /^export (declare )?|\breadonly (?=[\w"~]+\??:)|\bapi\.|;$|;(?= })/g;

/** Every export once, whatever the number of entries that give it. */
export async function publicApi(): Promise<Export[]> {
  const lib = mkdtempSync(join(tmpdir(), "keelmq-types-"));
  try {
    run([tool("bun"), tool("tsc"), "-p", "tsconfig.build.json", "--emitDeclarationOnly", "--outDir", lib]);
    return await readDeclarations(lib);
  } finally {
    rmSync(lib, { recursive: true });
  }
}

async function readDeclarations(lib: string): Promise<Export[]> {
  const entries = Object.entries(MANIFEST.exports).flatMap(([path, { types }]) =>
    types ? [{ entry: path.replace(".", MANIFEST.name), file: types.replace("./lib", lib) }] : [],
  );
  const files = entries.map(({ file }) => file);
  await using api = new API({ cwd: ROOT });
  const { checker } = (await api.createProgram(files, { strict: true, types: [] })).getProject();

  const entriesOf = new Map<TypeSymbol, string[]>();
  for (const { entry, file } of entries) {
    const module = (await checker.getSymbolOfSourceFile(file)) as TypeSymbol;
    for (const exported of await checker.getExportsOfModule(module)) {
      const symbol = exported.flags & SymbolFlags.Alias ? await checker.getAliasedSymbol(exported) : exported;
      entriesOf.set(symbol, [...(entriesOf.get(symbol) ?? []), entry]);
    }
  }

  const names = new Set(Array.from(entriesOf.keys(), ({ name }) => name));
  return await Array.fromAsync(entriesOf, async ([symbol, entries]) => {
    const node = (await symbol.declarations[0]?.resolve()) as ast.Node;
    return {
      name: symbol.name,
      file: relative(lib, node.getSourceFile().fileName).replace(".d.ts", ".ts"),
      entries,
      comment: commentOf(node),
      ...(await describe(checker, node, names)),
    };
  });
}

async function describe(
  checker: Checker,
  node: ast.Node,
  exported: ReadonlySet<string>,
): Promise<Pick<Export, "kind" | "signature" | "members">> {
  if (ast.isFunctionDeclaration(node)) return { kind: "function", signature: textOf(node), members: [] };
  if (ast.isTypeAliasDeclaration(node))
    return { kind: "type", signature: await aliasSignature(checker, node), members: [] };
  if (!ast.isInterfaceDeclaration(node) && !ast.isClassDeclaration(node))
    throw new Error(`Cannot describe the export ${node.getText()}; teach scripts/public-api.ts its kind`);

  const signature = tidy(node.getSourceFile().text.slice(node.getStart(), node.members.pos - 1));
  const own = [...node.members].filter(isPublic).map(member);
  // A reader cannot look up a base that is not exported, so what it has to say is shown here.
  const inherited = await hiddenMembers(checker, node, exported);
  if (ast.isInterfaceDeclaration(node))
    return { kind: "interface", signature, members: [...own, ...inherited] };

  const commentOnBase = (name: string): string => inherited.find((each) => each.name === name)?.comment ?? "";
  const members = own.map((each) => ({ ...each, comment: each.comment || commentOnBase(each.name) }));
  return { kind: "class", signature, members };
}

/** `keyof typeof TABLE` tells a reader nothing, so the keys are written out. */
async function aliasSignature(checker: Checker, node: ast.TypeAliasDeclaration): Promise<string> {
  if (!node.type.getText().startsWith("keyof typeof")) return textOf(node);
  const union = (await checker.getTypeAtLocation(node.type)) as UnionType;
  const keys = await Array.fromAsync(await union.getTypes(), (key) => checker.typeToString(key));
  return `type ${node.name.text} =\n  | ${keys.join("\n  | ")}`;
}

/** The members of those bases in which no exported name appears. */
async function hiddenMembers(
  checker: Checker,
  node: ast.ClassDeclaration | ast.InterfaceDeclaration,
  exported: ReadonlySet<string>,
): Promise<Documented[]> {
  const bases = node.heritageClauses?.flatMap(({ types }) => [...types]) ?? [];
  const hidden = bases.filter((base) => exported.isDisjointFrom(new Set(base.getText().match(/\w+/g))));
  const types = await checker.getTypeAtLocation(hidden);
  const properties = await Array.fromAsync(types, (type) => checker.getPropertiesOfType(type));
  return Array.fromAsync(properties.flat(), (property) => inheritedMember(checker, property));
}

async function inheritedMember(checker: Checker, property: TypeSymbol): Promise<Documented> {
  const { name, flags, declarations } = property;
  // The declaration alone would miss that `Partial` has made it optional.
  const label = flags & SymbolFlags.Optional ? `${name}?` : name;
  const node = await declarations[0]?.resolve();
  if (node && ast.isInterfaceDeclaration(node.parent))
    return { name, signature: textOf(node).replace(/^\w+\??/, label), comment: commentOf(node) };
  const type = await checker.typeToString(await checker.getTypeOfSymbol(property));
  return { name, signature: tidy(`${label}: ${type}`), comment: "" };
}

function member(node: ast.ClassElement | ast.TypeElement): Documented {
  const name = "name" in node ? (node.name as ast.Node | undefined)?.getText() : undefined;
  return { name: name ?? "", signature: textOf(node), comment: commentOf(node) };
}

function isPublic(node: ast.Node): boolean {
  return !/^(#|private |protected )/.test(node.getText());
}

function commentOf(node: ast.Node): string {
  const block = node.jsDoc?.at(-1)?.getText() ?? "";
  return block.replace(/^\/\*\*|\*\/$|^ *\*( |$)/gm, "").trim();
}

function textOf(node: ast.Node): string {
  return tidy(node.getText());
}

/** One line, without what every declaration repeats. */
function tidy(code: string): string {
  const line = code.replace(/\s+/g, " ").replace(BOILERPLATE, "").trim();
  return /^\w+\?:/.test(line) ? line.replaceAll(" | undefined", "") : line;
}
