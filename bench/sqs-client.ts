/** A client of SQS's JSON protocol. An SDK, or even `fetch`, would take more of the processors than either server, and hide their difference. */
import { createHmac, hash } from "node:crypto";
import type { Carrier } from "../src/client/carrier.ts";
import { sockets } from "../src/client/sockets.ts";

/** Made up. */
export const SQS_KEY: { readonly id: string; readonly secret: string } = {
  id: "KEELMQBENCHKEY",
  secret: "made-up-secret-for-the-benchmark",
};

const CONTENT_TYPE = "application/x-amz-json-1.0";
const SIGNED_HEADERS = "content-type;host;x-amz-date;x-amz-target";

/** Signs every call, whether or not the server checks. */
export class SqsClient {
  readonly #url: string;
  readonly #host: string;
  readonly #carry: Carrier;
  #signing: { scope: string; key: Uint8Array | string } = { scope: "", key: "" };

  constructor(url: string) {
    ({ href: this.#url, host: this.#host } = new URL(url));
    this.#carry = sockets(new URL(url));
  }

  async call<Output>(action: string, input: object): Promise<Output> {
    const [body, target] = [JSON.stringify(input), `AmazonSQS.${action}`];
    const time = new Date().toISOString().replace(/[-:]|\.\d+/g, "");
    const headers = {
      "content-type": CONTENT_TYPE,
      "x-amz-date": time,
      "x-amz-target": target,
      authorization: this.#authorization(time, target, body),
    };
    const { signal } = new AbortController();
    const response = await this.#carry(this.#url, {
      method: "POST",
      headers,
      body,
      signal,
      redirect: "manual",
    });
    const text = await response.text();
    if (!response.ok) throw new Error(`${action} was answered with ${response.status}: ${text}`);
    return JSON.parse(text || "{}");
  }

  #authorization(time: string, target: string, body: string): string {
    const scope = `${time.slice(0, 8)}/us-east-1/sqs/aws4_request`;
    if (scope !== this.#signing.scope) {
      let key: Uint8Array | string = `AWS4${SQS_KEY.secret}`;
      for (const part of scope.split("/")) key = createHmac("sha256", key).update(part).digest();
      this.#signing = { scope, key };
    }
    const headers = `content-type:${CONTENT_TYPE}\nhost:${this.#host}\nx-amz-date:${time}\nx-amz-target:${target}\n`;
    const request = `POST\n/\n\n${headers}\n${SIGNED_HEADERS}\n${hash("sha256", body)}`;
    const text = `AWS4-HMAC-SHA256\n${time}\n${scope}\n${hash("sha256", request)}`;
    const signature = createHmac("sha256", this.#signing.key).update(text).digest("hex");
    return `AWS4-HMAC-SHA256 Credential=${SQS_KEY.id}/${scope}, SignedHeaders=${SIGNED_HEADERS}, Signature=${signature}`;
  }
}
