/** Does a kubelet's part for a manifest in deploy/kubernetes, with a folder in place of the pod's file system. */
import assert from "node:assert/strict";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parseAllDocuments } from "yaml";
import { EXECUTABLE, launch, ROOT } from "../../support/server.ts";

export const TOKEN = "a-token-from-the-secret-0123456789";
const SECRETS = { keelmq: { tokens: `${TOKEN} name=ops\n`, "zookeeper-auth": "keelmq:a-password" } };

const DOCKERFILE = readFileSync(join(ROOT, "Dockerfile"), "utf8");
export const instruction = (name) => new RegExp(`^${name} (.*)`, "m").exec(DOCKERFILE)[1];

export function readManifest(name) {
  const path = join(ROOT, "deploy/kubernetes", name);
  const text = readFileSync(path, "utf8");
  const resources = parseAllDocuments(text).map((document) => document.toJS());
  const set = resources.find(({ kind }) => kind === "StatefulSet");
  const pod = set.spec.template.spec;
  return { path, text, resources, set, pod, container: pod.containers[0] };
}

/** The image's variables, and then the container's. `zone` is the pod's label, which older versions leave empty. */
export function environmentOf({ set, container }, ordinal, zone = "") {
  const fields = {
    "metadata.name": `${set.metadata.name}-${ordinal}`,
    "metadata.namespace": "shop",
    "metadata.labels['topology.kubernetes.io/zone']": zone,
  };
  const own = {};
  for (const { name, value, valueFrom: { fieldRef, secretKeyRef } = {} } of container.env) {
    if (fieldRef) own[name] = fields[fieldRef.fieldPath];
    else if (secretKeyRef) own[name] = SECRETS[secretKeyRef.name][secretKeyRef.key];
    else own[name] = value.replace(/\$\((\w+)\)/g, (whole, earlier) => own[earlier] ?? whole);
    assert.equal(typeof own[name], "string", name);
  }
  const ofImage = instruction("ENV")
    .split(" ")
    .map((pair) => pair.split("="));
  return { ...Object.fromEntries(ofImage), ...own };
}

/** Runs the container's command on loopback. Each variable that is a path must lie in a volume. */
export async function startPod({ pod, container }, root, environment, port = 0) {
  for (const { name, mountPath } of container.volumeMounts) {
    const { secret } = pod.volumes.find((volume) => volume.name === name) ?? {};
    mkdirSync(join(root, mountPath, secret ? "" : "lost+found"), { recursive: true });
    for (const { key, path } of secret?.items ?? [])
      writeFileSync(join(root, mountPath, path), SECRETS[secret.secretName][key]);
  }
  const env = { ...environment, KEELMQ_HOST: "127.0.0.1", KEELMQ_PORT: String(port) };
  for (const [name, value] of Object.entries(env).filter(([, each]) => each.startsWith("/"))) {
    const isMounted = container.volumeMounts.some(({ mountPath }) => `${value}/`.startsWith(`${mountPath}/`));
    assert.ok(isMounted, `${name} is outside the volumes`);
    env[name] = join(root, value);
  }
  const server = launch(container.args, { command: [EXECUTABLE], env });
  const [url] = await server.printed(/http:\S+(?=\n)/).catch(async (error) => {
    await server[Symbol.asyncDispose]();
    throw error;
  });
  /** The status that a probe gets. It shows no token. */
  const probe = async (kind) => (await fetch(url + container[`${kind}Probe`].httpGet.path)).status;
  return { ...server, url, probe };
}
