import { createPrivateKey, X509Certificate } from "node:crypto";
import { BrokerError, quote } from "../runtime/errors.ts";
import { readSettingFile } from "./setting-file.ts";

/** Both in PEM. */
export interface Tls {
  readonly cert: string;
  readonly key: string;
}

/** Checks the pair here, because the runtimes' own errors name neither file nor remedy. */
export function loadTls(certFile: string | undefined, keyFile: string | undefined): Tls | undefined {
  if (certFile === undefined && keyFile === undefined) return undefined;
  if (certFile === undefined || keyFile === undefined)
    throw refusal("TLS needs a certificate and its key", "give both --tls-cert and --tls-key");
  const cert = readSettingFile("certificate", certFile);
  const key = readSettingFile("key", keyFile);
  const certificate = parsed(() => new X509Certificate(cert), certFile, "certificate", "--tls-cert");
  const privateKey = parsed(() => createPrivateKey(key), keyFile, "unencrypted private key", "--tls-key");
  if (certificate.checkPrivateKey(privateKey)) return { cert, key };
  throw refusal(
    `The key in ${quote(keyFile)} is not that of the first certificate in ${quote(certFile)}`,
    "give the matching key, and put the server's own certificate first in its chain",
  );
}

function parsed<T>(parse: () => T, file: string, kind: string, flag: string): T {
  try {
    return parse();
  } catch {
    throw refusal(`The file ${quote(file)} holds no ${kind} in PEM`, `give ${flag} one that does`);
  }
}

function refusal(problem: string, remedy: string): BrokerError {
  return new BrokerError("invalid_setting", { problem, remedy });
}
