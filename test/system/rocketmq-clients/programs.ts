/** Builds and starts the programs that drive RocketMQ's own clients. */
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { javaCommand } from "../../../scripts/java.ts";
import { run } from "../../../scripts/project.ts";
import { launch, scratchDir } from "../../support/server.ts";

const SMALL_JVM = [
  "-XX:TieredStopAtLevel=1",
  "-XX:+UseSerialGC",
  "-Xmx384m",
  "-Xss512k",
  "-XX:+DisplayVMOutputToStderr",
];

/** Logs, offset files and unpacked libraries go into `home`. */
function javaProgram(program, home, flags = []) {
  const sources = program.sources.map((name) => join(import.meta.dirname, "java", name));
  const folders = ["user.home", "rocketmq.home.dir", "java.io.tmpdir"].map((name) => `-D${name}=${home}`);
  return javaCommand({ ...program, sources }, [...SMALL_JVM, "-Dfile.encoding=UTF-8", ...folders, ...flags]);
}

const DRIVER_SOURCES = [
  ...["Driver", "Steps", "Clients", "Wiretap", "Mqadmin"],
  ...["Sending", "Consuming", "Groups", "Admin", "Monitoring", "Guards", "TakeOver", "FailOver"],
].map((name) => `${name}.java`);

const QUICK_CLIENT = [
  "-Drocketmq.client.rebalance.waitInterval=1000",
  "-Drocketmq.client.rebalance.minInterval=100",
  "-Drocketmq.client.rebalance.lockInterval=500",
  "-Dcom.rocketmq.remoting.client.connect.timeout=30000",
  // A slow reply would otherwise cost a connection, and the broker would list its client twice.
  "-Dcom.rocketmq.remoting.client.closeSocketIfTimeout=false",
  "-Dcom.rocketmq.remoting.client.worker.size=1",
  "-Drocketmq.client.logLevel=WARN",
  "-Drocketmq.log.level=WARN",
];

function javaDriver(version, home) {
  // mqadmin 4.9 does not start without this file.
  mkdirSync(join(home, "conf"));
  writeFileSync(join(home, "conf", "logback_tools.xml"), "<configuration/>");
  writeFileSync(join(home, "conf", "tools.yml"), "accessKey: operator\nsecretKey: operator-secret\n");
  const sources = [...DRIVER_SOURCES, `v${version[0]}/Release.java`];
  return javaProgram(
    { version, artifacts: ["rocketmq-client", "rocketmq-tools"], sources },
    home,
    QUICK_CLIENT,
  );
}

function goDriver(home) {
  const executable = join(home, "driver");
  run(["go", "build", "-buildvcs=false", "-o", executable], join(import.meta.dirname, "go"));
  return [executable];
}

export function rocketmqServer(home) {
  const artifacts = ["rocketmq-broker", "rocketmq-namesrv", "rocketmq-client"];
  return javaProgram({ version: "5.3.3", artifacts, sources: ["RealRocketmq.java"] }, home, [
    "-Dtls.server.mode=disabled",
  ]);
}

export const DRIVERS = {
  "Java 4.9.8": (home) => javaDriver("4.9.8", home),
  "Java 5.3.3": (home) => javaDriver("5.3.3", home),
  "Go 2.1.2": goDriver,
};

/** Builds a client's driver and starts it. `ask` may be called again before it has answered. */
export function startDriver(client) {
  const home = scratchDir();
  const program = launch([], { command: DRIVERS[client](home.path), env: { HOME: home.path } });
  const waiting = [];
  createInterface({ input: program.child.stdout }).on("line", (line) => {
    const { id, outcome } = JSON.parse(line);
    waiting[id](outcome);
  });
  return {
    ask(request) {
      const answered = new Promise((resolve) => {
        program.child.stdin.write(`${JSON.stringify({ ...request, id: waiting.push(resolve) - 1 })}\n`);
      });
      const ended = program.ended.then(({ stderr }) => ({
        error: `${client} ended: ${stderr.slice(-4000)}`,
      }));
      return Promise.race([answered, ended]);
    },
    async [Symbol.asyncDispose]() {
      await program[Symbol.asyncDispose]();
      home[Symbol.dispose]();
    },
  };
}
