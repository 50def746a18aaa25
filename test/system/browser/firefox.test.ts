/** Playwright drives only its own build of Firefox, so Debian's is driven over WebDriver BiDi. */
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { freePort } from "../../../scripts/serving.ts";
import { PATIENT, scratchDir, until } from "../../support/server.ts";
import { startExecutable } from "./support.ts";

async function startFirefox(folder) {
  const preferences = {
    "browser.download.folderList": 2,
    "browser.download.dir": folder,
    // Whatever Firefox would fetch for itself ends at a closed port. Requests to loopback use no proxy.
    "network.proxy.type": 1,
    "network.proxy.socks": "127.0.0.1",
    "network.proxy.socks_port": await freePort(),
    "network.proxy.socks5_remote_dns": true,
    "network.proxy.failover_direct": false,
    "network.proxy.allow_bypass": false,
  };
  const lines = Object.entries(preferences).map(
    (entry) => `user_pref(${JSON.stringify(entry).slice(1, -1)});\n`,
  );
  writeFileSync(join(folder, "user.js"), lines.join(""));
  const child = spawn(
    "/usr/bin/firefox-esr",
    ["--headless", "--profile", folder, "--remote-debugging-port=0"],
    {
      env: { HOME: folder },
      stdio: ["ignore", "ignore", "pipe"],
    },
  );
  const ended = once(child, "exit");
  let output = "";
  child.stderr.on("data", (text) => (output += text));
  const [address] = await until(() => /ws:\/\/\S+/.exec(output));
  const socket = new WebSocket(`${address}/session`);
  await once(socket, "open");
  return {
    async call(method, params) {
      socket.send(JSON.stringify({ id: 1, method, params }));
      const { result, message } = JSON.parse((await once(socket, "message"))[0].data);
      return result ?? assert.fail(message);
    },
    async [Symbol.asyncDispose]() {
      socket.close();
      child.kill();
      await ended;
    },
  };
}

test("Firefox saves a body's exact bytes", PATIENT, async () => {
  await using server = await startExecutable();
  const body = Buffer.from(Array.from({ length: 300_000 }, (_, index) => index % 256));
  const { id } = await server.mq.send("saved", body);
  using folder = scratchDir();
  await using firefox = await startFirefox(folder.path);
  await firefox.call("session.new", { capabilities: {} });
  const { context } = await firefox.call("browsingContext.create", { type: "tab" });
  await firefox.call("browsingContext.navigate", {
    context,
    url: `${server.url}/#/find?id=${id}`,
    wait: "complete",
  });
  const locator = { type: "accessibility", value: { role: "button", name: "Download" } };
  const element = await until(
    async () => (await firefox.call("browsingContext.locateNodes", { context, locator })).nodes[0],
  );
  const click = [
    { type: "pointerMove", x: 0, y: 0, origin: { type: "element", element } },
    { type: "pointerDown", button: 0 },
    { type: "pointerUp", button: 0 },
  ];
  await firefox.call("input.performActions", {
    context,
    actions: [{ type: "pointer", id: "mouse", actions: click }],
  });
  const saved = join(folder.path, `${id}.bin`);
  await until(() => existsSync(saved) && readFileSync(saved).length >= body.length);
  assert.ok(readFileSync(saved).equals(body));
});
