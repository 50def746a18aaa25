/** Decides whose request this is. */
import type { AccessKey, AccessKeys } from "../../access/key-file.ts";
import type { Clock } from "../../runtime/clock.ts";
import { SqsError } from "../errors.ts";
import { snsRefusal } from "./codec.ts";
import type { Envelope } from "./envelope.ts";
import { type Claim, claimOf, credentialIn, presentedBy, Verifier } from "./signature.ts";

const DEFAULT_REGION = "us-east-1";
/** A region goes into ARNs, which clients split. */
const REGION = /^[\w-]{1,64}$/;

/** Who a request says that it is from. */
export interface Claimant {
  readonly region: string;
  /** Left out if the broker has no keys. */
  readonly claim?: Claim;
}

export class Gate {
  readonly #clock: Clock;
  readonly #verifiers = new WeakMap<AccessKey, Verifier>();
  #keys: AccessKeys | undefined;

  constructor(keys: AccessKeys | undefined, clock: Clock) {
    this.#keys = keys;
    this.#clock = clock;
  }

  replace(keys: AccessKeys): void {
    this.#keys = keys;
  }

  /** Refuses all that can be refused before the body is read. */
  admit(envelope: Envelope): Claimant {
    const presented = presentedBy(envelope);
    const credential = presented && credentialIn(presented);
    if (credential?.service === "sns") throw snsRefusal();
    const region = credential && REGION.test(credential.region) ? credential.region : DEFAULT_REGION;
    if (!this.#keys) return { region };
    if (!presented) {
      throw new SqsError(
        "MissingAuthenticationToken",
        "Request is missing Authentication Token; sign it with one of this broker's access keys",
      );
    }
    const claim = claimOf(presented, credential, envelope, this.#clock.now());
    if (!this.#keys.has(claim.credential.keyId)) throw unknownKey();
    return { region, claim };
  }

  /** The key is looked up anew, since it may have been revoked while the body arrived. */
  verify({ claim }: Claimant, envelope: Envelope, body: Uint8Array): AccessKey | undefined {
    if (!claim) return undefined;
    const key = this.#keys?.get(claim.credential.keyId);
    if (!key) throw unknownKey();
    const verifier = this.#verifiers.get(key) ?? new Verifier(key.secret);
    this.#verifiers.set(key, verifier);
    verifier.verify(claim, envelope, body);
    return key;
  }

  /** What has become of a key after a reload. Undefined if it is gone, or has another secret. */
  successorOf(key: AccessKey): AccessKey | undefined {
    const current = this.#keys?.get(key.id);
    return current?.secret === key.secret ? current : undefined;
  }
}

/** It does not quote the id, which may be a secret in the wrong place. */
export function unknownKey(): SqsError {
  return new SqsError("InvalidClientTokenId", "The security token included in the request is invalid.");
}
