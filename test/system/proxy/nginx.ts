import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { freePort } from "../../../scripts/serving.ts";
import { launch, ROOT, scratchDir, until } from "../../support/server.ts";

/** The `location` block of the manual, pointed at this broker. */
export function documentedLocation(upstream) {
  const [, block] = /```nginx\n(.*?)```/s.exec(readFileSync(join(ROOT, "docs/deploying.md"), "utf8"));
  return block.replace("http://127.0.0.1:7480", upstream);
}

/** Starts nginx on loopback, as one process, with its defaults but for this `location` block. */
export async function startNginx(location) {
  const dir = scratchDir();
  const port = await freePort();
  const folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(
    (name) => `${name}_temp_path ${name};`,
  );
  writeFileSync(
    join(dir.path, "nginx.conf"),
    `daemon off; master_process off; pid nginx.pid; events {}
    http { access_log off; ${folders.join(" ")} server {
      listen 127.0.0.1:${port};
      location = /ready { return 204; }
      ${location}
    } }`,
  );
  const nginx = launch(["-p", dir.path, "-c", "nginx.conf", "-e", "stderr"], {
    command: ["nginx"],
    env: { PATH: `${process.env.PATH}:/usr/sbin` },
  });
  const url = `http://127.0.0.1:${port}`;
  await until(() => {
    if (nginx.child.exitCode !== null) throw new Error(`nginx did not start: ${nginx.output.stderr}`);
    return fetch(`${url}/ready`).catch(() => false);
  });
  return {
    url,
    async [Symbol.asyncDispose]() {
      await nginx[Symbol.asyncDispose]();
      dir[Symbol.dispose]();
    },
  };
}
