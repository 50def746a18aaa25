import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { Agent, request } from "node:https";
import { join } from "node:path";
import { test } from "node:test";
import { createApp } from "../../src/http/index.ts";
import { makeCertificate } from "../support/network.ts";
import { EXECUTABLE, launch, ON_DENO, PATIENT, runCommand, scratchDir, until } from "../support/server.ts";
import { waitingPolls } from "../support/waiting.ts";
import { startGuarded } from "./support.ts";

test("a reload ends the streams and polls that it no longer allows, and no others", PATIENT, async () => {
  await using server = await startGuarded({ tokens: "kept\ngone\nnarrowed\n" });
  const { mq, tokenFile } = server;
  await mq.putTopic("t", { queues: 1 });
  const [kept, ...ended] = await Promise.all(
    ["kept", "gone", "narrowed"].map(async (token) => {
      const headers = { authorization: `Bearer ${token}` };
      const stream = await fetch(`${mq.url}/v1/topics/t/events`, { headers });
      const poll = server.call(token, "POST", `/v1/topics/t/groups/${token}/receive`, {
        body: '{"wait":"5m"}',
      });
      return { stream, poll };
    }),
  );
  await until(() => waitingPolls() === 6);
  writeFileSync(tokenFile, "added\nnarrowed consume other\nkept consume t\n");
  await mq.reloadAccess();
  for (const [index, { stream, poll }] of ended.entries()) {
    const [, problem] = (await stream.text()).split("\n\nevent: problem\ndata: ");
    assert.equal(JSON.parse(problem).code, ["unauthorized", "forbidden"][index]);
    assert.deepEqual((await poll).json(), { messages: [] });
  }
  const statusOf = async (token) => (await server.call(token, "GET", "/v1/topics/t")).status;
  assert.deepEqual(await Promise.all(["added", "gone", "narrowed"].map(statusOf)), [200, 401, 403]);

  for (const bad of ["added\nkept sned\n", ""]) {
    writeFileSync(tokenFile, bad);
    await assert.rejects(mq.reloadAccess(), { code: "invalid_setting" });
    assert.deepEqual(await Promise.all(["kept", undefined].map(statusOf)), [200, 401]);
  }
  await mq.send("t", "afterwards");
  assert.equal((await kept.poll).json().messages[0].body, "afterwards");
  let text = "";
  for await (const piece of kept.stream.body.pipeThrough(new TextDecoderStream())) {
    text += piece;
    if (text.includes("afterwards")) break;
  }
  assert.match(text, /afterwards/);
});

test("mounted routes read their tokens again when asked", PATIENT, async () => {
  await using server = await startGuarded();
  const app = createApp(server.mq, { tokenFile: server.tokenFile });
  const status = async () =>
    (await app.request("/v1/topics", { headers: { authorization: "Bearer new" } })).status;
  writeFileSync(server.tokenFile, "new");
  assert.equal(await status(), 401);
  await app.reloadAccess();
  assert.equal(await status(), 200);
});

for (const [runtime, command] of [
  ["the executable", [EXECUTABLE]],
  ["Deno", ON_DENO],
]) {
  test(
    `on SIGHUP ${runtime} takes new tokens and a new certificate, and streams go on`,
    PATIENT,
    async () => {
      using dir = scratchDir();
      const tokenFile = join(dir.path, "tokens");
      writeFileSync(tokenFile, "t-kept\n");
      const renew = () => readFileSync(makeCertificate(dir.path, "server").tlsCert, "utf8");
      const args = "serve --port 0 --token-file tokens --tls-cert server.crt --tls-key server.key".split(" ");
      let ca = renew();
      await using server = launch(args, { command, cwd: dir.path });
      const [url] = await server.printed(/https:\S+(?=\n)/);
      const ask = async (token, method, path, body = undefined) => {
        const headers = { authorization: `Bearer ${token}` };
        const asking = request(`${url}/v1/topics/t/${path}`, { method, ca, headers, agent: false });
        const [response] = await once(asking.end(body), "response");
        const answer = { status: response.statusCode, text: "", ended: once(response, "end") };
        response.on("data", (piece) => {
          answer.text += piece;
        });
        return answer;
      };
      const hangUp = async () => {
        const from = server.output.stderr.length;
        server.signal("SIGHUP");
        await until(() => /(the|old) certificate( again|:).*\n/.test(server.output.stderr.slice(from)));
        return server.output.stderr.slice(from);
      };
      await ask("t-kept", "POST", "messages");

      const second = await runCommand([...args.with(2, new URL(url).port), "--dir", "other"], {
        command,
        cwd: dir.path,
      });
      assert.match(second.stderr, /it is in use/);

      const streams = [];
      for (const token of ["t-second", "t-third"]) {
        streams.push(await ask("t-kept", "GET", "events"));
        ca = renew();
        writeFileSync(tokenFile, `t-kept\n${token}\n`);
        assert.match(await hangUp(), /Read the tokens again\n.*Read the certificate again/);
        assert.equal((await ask(token, "POST", "messages", `from ${token}`)).status, 201);
        await until(() => streams.every(({ text }) => text.includes(`from ${token}`)));
      }

      writeFileSync(tokenFile, "t-kept sned\n");
      writeFileSync(join(dir.path, "server.key"), "");
      assert.match(
        await hangUp(),
        /error.*Kept the old tokens: Line 1.*\n.*Kept the old certificate: .*server\.key/,
      );
      assert.equal((await ask("t-third", "POST", "messages")).status, 201);

      server.signal("SIGTERM");
      await Promise.all(streams.map(({ ended }) => ended));
      assert.equal((await server.ended).code, 0);
    },
  );
}

test("no request of a busy client fails while the executable changes its certificate", PATIENT, async () => {
  using dir = scratchDir();
  const { tlsCert, tlsKey } = makeCertificate(dir.path, "server");
  await using server = launch(["serve", "--port", "0", "--tls-cert", tlsCert, "--tls-key", tlsKey], {
    cwd: dir.path,
  });
  const [url] = await server.printed(/https:\S+(?=\n)/);
  makeCertificate(dir.path, "server");
  const agent = new Agent({ keepAlive: true, rejectUnauthorized: false });
  using _sockets = { [Symbol.dispose]: () => agent.destroy() };
  let answers = 0;
  const clients = Array.from({ length: 4 }, async () => {
    while (!server.output.stderr.includes("Read the certificate again")) {
      const [response] = await once(
        request(`${url}/v1/topics/t/messages`, { method: "POST", agent }).end("x"),
        "response",
      );
      assert.equal(response.statusCode, 201);
      await once(response.resume(), "end");
      if (++answers === 20) server.signal("SIGHUP");
    }
  });
  await Promise.all(clients);
});
