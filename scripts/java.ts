/** Builds the Java programs that drive other brokers and clients in tests and benchmarks. Needs a JDK and Maven. */
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { basename, delimiter, join } from "node:path";
import { CACHE, type Command, run } from "./project.ts";

const MAVEN_GROUPS = {
  rocketmq: "org.apache.rocketmq",
  kafka: "org.apache.kafka",
  elasticmq: "org.elasticmq",
  awssdk: "software.amazon.awssdk",
} as const;

type Project = keyof typeof MAVEN_GROUPS;

export interface JavaProgram {
  /** The default is `rocketmq`. */
  readonly project?: Project;
  /** Its release, such as `5.3.3`. */
  readonly version: string;
  /** Its artifacts, such as `rocketmq-store`. */
  readonly artifacts: readonly string[];
  /** Paths of `.java` files in the default package. The first holds `main`. */
  readonly sources: readonly [string, ...string[]];
}

const COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies";

// RocketMQ reaches into the JDK to unmap files and to find the address of a buffer.
const OPENED_PACKAGES = ["java.nio", "java.lang", "sun.nio.ch", "jdk.internal.ref", "jdk.internal.misc"];

/** Builds the program unless it is cached, and returns the command line that starts it. */
export function javaCommand(program: JavaProgram, jvmFlags: readonly string[] = []): Command {
  const jars = classpath(program);
  const texts = program.sources.map((source) => readFileSync(source, "utf8"));
  const classes = cached(`classes-${program.version}`, [jars, ...texts], (folder) => {
    run(["javac", "-proc:none", "-encoding", "UTF-8", "-cp", jars, "-d", folder, ...program.sources]);
  });
  return [
    "java",
    ...OPENED_PACKAGES.map((name) => `--add-opens=java.base/${name}=ALL-UNNAMED`),
    // Without an address RocketMQ asks a public host for one, and without a root it logs to the home folder.
    "-Drocketmq.namesrv.addr=127.0.0.1:9876",
    "-Drocketmq.namesrv.domain=127.0.0.1",
    `-Duser.home=${join(CACHE, "java", "home")}`,
    ...jvmFlags,
    "-cp",
    [classes, jars].join(delimiter),
    basename(program.sources[0], ".java"),
  ];
}

/** Fetches the artifacts, and all that they need, from Maven. */
function classpath({ project = "rocketmq", version, artifacts }: JavaProgram): string {
  const text = pom(project, version, artifacts);
  const folder = cached(`${project}-${version}`, [text], (staging) => {
    writeFileSync(join(staging, "pom.xml"), text);
    run(["mvn", "--batch-mode", "--quiet", COPY_DEPENDENCIES, "-DoutputDirectory=jars"], staging);
  });
  return join(folder, "jars", "*");
}

function pom(project: Project, version: string, artifacts: readonly string[]): string {
  const dependencies = artifacts.map(
    (artifact) => `<dependency>
      <groupId>${MAVEN_GROUPS[project]}</groupId><artifactId>${artifact}</artifactId><version>${version}</version>
    </dependency>`,
  );
  return `<project>
    <modelVersion>4.0.0</modelVersion>
    <groupId>keelmq</groupId><artifactId>peer</artifactId><version>0</version>
    <dependencies>${dependencies.join("")}</dependencies>
  </project>`;
}

/** A folder named after its inputs. It appears by rename, so an interrupted build is never taken as done. */
function cached(name: string, inputs: readonly string[], build: (folder: string) => void): string {
  const digest = createHash("sha256").update(JSON.stringify(inputs)).digest("hex").slice(0, 12);
  const folder = join(CACHE, "java", `${name}-${digest}`);
  if (existsSync(folder)) return folder;
  mkdirSync(join(CACHE, "java"), { recursive: true });
  const staging = mkdtempSync(`${folder}.`);
  try {
    build(staging);
    if (!existsSync(folder)) renameSync(staging, folder);
  } finally {
    rmSync(staging, { recursive: true, force: true });
  }
  return folder;
}
