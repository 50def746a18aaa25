/**
 * A ticket stands in for a token in the URL of one topic's event stream, for a limited time. It is
 * `SIGNER.EXPIRY.SIGNATURE`, signed with the token itself. So nothing is stored, it is good after a restart and on
 * every broker that has the token, and it ends when the token is revoked.
 */
import { createHmac, timingSafeEqual } from "node:crypto";

const SIGNER_ID_LENGTH = 16;

export class TicketSigner {
  readonly id: string;
  readonly #secret: Uint8Array;

  constructor(token: string) {
    this.#secret = createHmac("sha256", token).update("keelmq tickets").digest();
    this.id = this.#signatureOf("id").slice(0, SIGNER_ID_LENGTH);
  }

  sign(topic: string, expiresAtMs: number): string {
    return `${this.id}.${expiresAtMs}.${this.#signatureOf(`${expiresAtMs} ${topic}`)}`;
  }

  /** Undefined unless this signer made the ticket for this topic. */
  expiryOf(ticket: string, topic: string): number | undefined {
    const expiresAtMs = Number(ticket.split(".")[1]);
    const given = Buffer.from(ticket);
    const expected = Buffer.from(this.sign(topic, expiresAtMs));
    return given.length === expected.length && timingSafeEqual(given, expected) ? expiresAtMs : undefined;
  }

  #signatureOf(text: string): string {
    return createHmac("sha256", this.#secret).update(text).digest("base64url");
  }
}

export function signerIdIn(ticket: string): string {
  return ticket.slice(0, SIGNER_ID_LENGTH);
}
