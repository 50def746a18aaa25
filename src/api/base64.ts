const BASE64_STEP_BYTES = 3 * 4096;

export function toBase64(bytes: Uint8Array): string {
  // Bun, Deno and today's browsers have this, and Node 20 does not.
  if (bytes.toBase64) return bytes.toBase64();
  let base64 = "";
  for (let at = 0; at < bytes.length; at += BASE64_STEP_BYTES) {
    base64 += btoa(Reflect.apply(String.fromCharCode, null, bytes.subarray(at, at + BASE64_STEP_BYTES)));
  }
  return base64;
}
