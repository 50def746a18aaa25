import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { kubernetesValidate } from "../../../scripts/outside-tools.ts";
import { freePort } from "../../../scripts/serving.ts";
import { SERVE_SETTINGS } from "../../../src/cli/settings.ts";
import { variableOf } from "../../../src/cli/spelling.ts";
import { connect } from "../../../src/client/index.ts";
import { parseSettings } from "../../../src/runtime/settings.ts";
import { ROOT, scratchDir, until } from "../../support/server.ts";
import { startLink } from "../cluster/link.ts";
import { bodiesOf, SLOW, sharedZooKeeper } from "../cluster/support.ts";
import { environmentOf, instruction, readManifest, startPod, TOKEN } from "./pod.ts";

const zookeeper = sharedZooKeeper();
const VALIDATE = kubernetesValidate();
const VERSIONS = ["1.30", "1.37"];
const PROBES = ["startup", "liveness", "readiness"];
const MANIFESTS = readdirSync(join(ROOT, "deploy/kubernetes")).map(readManifest);
const [SINGLE, CLUSTER] = ["single.yaml", "cluster.yaml"].map(readManifest);

/** A line for each resource and version. An unknown kind only gets a warning, so the exit status is not enough. */
function validate(paths, versions) {
  const flags = ["--strict", ...versions.flatMap((version) => ["--kubernetes-version", version])];
  const { stdout, stderr } = spawnSync(VALIDATE, [...flags, ...paths], { encoding: "utf8" });
  const lines = (stdout + stderr).trim().split("\n");
  return { count: lines.length, faults: lines.filter((line) => !/^INFO .* passed for resource /.test(line)) };
}

/** Its ZooKeeper is the test's, under a root of its own. */
const memberEnvironment = (root, ordinal, zone) => ({
  ...environmentOf(CLUSTER, ordinal, zone),
  KEELMQ_ZOOKEEPER: `${zookeeper.server.address}/${root}`,
});

async function stop(pod) {
  pod.signal("SIGTERM");
  const { code, stderr } = await pod.ended;
  assert.equal(code, 0, stderr);
}

test("every resource passes Kubernetes' strict schema", SLOW, () => {
  const count = MANIFESTS.flatMap(({ resources }) => resources).length * VERSIONS.length;
  const paths = MANIFESTS.map(({ path }) => path);
  assert.deepEqual(validate(paths, VERSIONS), { count, faults: [] });
});

test("a misspelt field, a wrong type and an unknown version each fail that check", SLOW, () => {
  using dir = scratchDir();
  const path = join(dir.path, "wrong.yaml");
  const wrong = CLUSTER.text
    .replace("publishNotReadyAddresses: true", "publishNotReadyAddresses: sure")
    .replace("policy/v1", "policy/v2")
    .replace("initialDelaySeconds", "initialDelaySecs");
  writeFileSync(path, wrong);
  const { faults } = validate([path], VERSIONS.slice(-1));
  assert.equal(faults.length, 3);
  assert.match(
    faults.join("\n"),
    /'sure' is not of type.*\n.*policy\/v2.*\n.*'initialDelaySecs' was unexpected/,
  );
});

test("the manifests agree with the Dockerfile, and their resources with each other", () => {
  for (const manifest of MANIFESTS) {
    const { resources, set, pod, container } = manifest;
    const { runAsUser, runAsGroup, fsGroup } = pod.securityContext;
    const [{ name: portName, containerPort }] = container.ports;
    assert.equal(`${runAsUser}:${runAsGroup}`, instruction("USER"));
    assert.equal(fsGroup, runAsGroup);
    assert.equal(containerPort, Number(instruction("EXPOSE")));
    assert.equal(containerPort, Number(SERVE_SETTINGS.port.default));
    assert.deepEqual(container.command ?? JSON.parse(instruction("ENTRYPOINT")), ["keelmq"]);
    const data = container.volumeMounts.find(({ mountPath }) => mountPath === instruction("VOLUME"));
    assert.equal(data.name, set.spec.volumeClaimTemplates[0].metadata.name);
    assert.equal(data.mountPath, environmentOf(manifest, 0).KEELMQ_DIR);
    for (const kind of PROBES) assert.equal(container[`${kind}Probe`].httpGet.port, portName);
    for (const { spec } of resources) {
      assert.deepEqual(spec.selector.matchLabels ?? spec.selector, set.spec.template.metadata.labels);
      for (const { targetPort } of spec.ports ?? []) assert.equal(targetPort, portName);
    }
    const governing = resources.find(({ metadata }) => metadata.name === set.spec.serviceName);
    assert.equal(governing.spec.clusterIP, "None");
    if (set.spec.replicas > 1) assert.equal(governing.spec.publishNotReadyAddresses, true);
  }
});

// The executable ignores a variable that it does not know, and the pods below are given other addresses.
test("every variable is a setting, with a value that it takes", () => {
  const settings = new Map(Object.keys(SERVE_SETTINGS).map((name) => [variableOf(name), name]));
  for (const manifest of MANIFESTS) {
    const own = Object.entries(environmentOf(manifest, 0, "a")).filter(([name]) => name.startsWith("KEELMQ"));
    for (const [variable] of own) assert.ok(settings.has(variable), variable);
    const values = Object.fromEntries(own.map(([variable, value]) => [settings.get(variable), value]));
    assert.equal(parseSettings(SERVE_SETTINGS, values, variableOf).host, "0.0.0.0");
  }
});

test("the single broker starts, passes its probes, wants the Secret's token and stops", SLOW, async () => {
  using dir = scratchDir();
  await using pod = await startPod(SINGLE, dir.path, environmentOf(SINGLE, 0));
  assert.deepEqual(await Promise.all(PROBES.map(pod.probe)), [200, 200, 200]);
  assert.equal((await fetch(`${pod.url}/v1/topics`)).status, 401);
  await using mq = connect(pod.url, { token: TOKEN });
  await mq.send("orders", "x");
  await stop(pod);
});

test("a cluster's first pod is ready alone, under its DNS name and in its zone", SLOW, async () => {
  using dir = scratchDir();
  await using pod = await startPod(CLUSTER, dir.path, memberEnvironment("first", 0, "eu-west-1a"));
  assert.deepEqual(await Promise.all(PROBES.map(pod.probe)), [200, 200, 200]);
  await using mq = connect(pod.url, { token: TOKEN });
  const { set, container } = CLUSTER;
  const url = `http://${set.metadata.name}-0.${set.spec.serviceName}.shop.svc:${container.ports[0].containerPort}`;
  const { brokers, settings } = await mq.cluster();
  assert.deepEqual(brokers, [{ id: 1, url, zone: "eu-west-1a" }]);
  assert.equal(settings.replicas, set.spec.replicas);
  await stop(pod);
});

test("a pod that comes back is alive at once, and ready only when it is in sync", SLOW, async () => {
  await using parts = new AsyncDisposableStack();
  const { path } = parts.use(scratchDir());
  const [pods, ports, links] = [[], [], []];
  const start = async (ordinal) => {
    ports[ordinal] = await freePort();
    // As with a pod's name, a link's address outlasts the process behind it.
    links[ordinal] ??= parts.use(await startLink(() => ports[ordinal]));
    const environment = {
      ...memberEnvironment("update", ordinal),
      KEELMQ_ADVERTISE: `http://127.0.0.1:${links[ordinal].port}`,
    };
    pods[ordinal] = parts.use(await startPod(CLUSTER, join(path, `${ordinal}`), environment, ports[ordinal]));
  };
  const untilReady = (pod) => until(async () => (await pod.probe("readiness")) === 200);
  for (const ordinal of [0, 1, 2]) await start(ordinal);
  const mq = parts.use(connect(pods[0].url, { token: TOKEN }));
  const untilInSync = (count) =>
    until(async () => {
      const { shards } = await mq.cluster();
      return shards.length > 0 && shards.every(({ inSync }) => inSync.length === count);
    });
  await untilInSync(3);

  await stop(pods[2]);
  await untilInSync(2);
  await mq.send("orders", "missed");
  for (const link of links) link.cut([3]);
  await start(2);
  await until(async () => (await mq.cluster()).brokers.length === 3);
  assert.deepEqual(await Promise.all(PROBES.map(pods[2].probe)), [200, 200, 503]);
  assert.deepEqual((await (await fetch(`${pods[2].url}/healthz`)).json()).unsyncedShards, [0, 1, 2]);
  await Promise.all(pods.slice(0, 2).map(untilReady));

  for (const link of links) link.heal();
  await untilReady(pods[2]);
  await stop(pods[1]);
  await mq.send("orders", "on two copies");
  assert.deepEqual(await bodiesOf(mq, "orders"), ["missed", "on two copies"]);
});
